"""Who a connection logs in as. The secret is fetched for each connection, since it may rotate."""

from __future__ import annotations

import importlib
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rtq._core.errors import Misconfigured, Unavailable


@dataclass(frozen=True, repr=False)
class Login:
    username: str = ""
    password: str = ""
    password_file: str = ""
    provider: str = ""
    """The MODULE:NAME of one of redis-py's credential providers."""
    folder: str = field(default="", compare=False)
    """Where to look for the provider's module if it is not on `sys.path`."""

    def __bool__(self) -> bool:
        return bool(self.username or self.password or self.password_file or self.provider)

    def credentials(self) -> list[bytes]:
        """The arguments of AUTH, or none if there is no login. This may block."""
        if self.provider:
            return _ask(_find_provider(self.provider, self.folder))
        password = _read(self.password_file) if self.password_file else _encode(self.password)
        return _arguments(_encode(self.username), password)


def _arguments(username: bytes, password: bytes) -> list[bytes]:
    if username:
        return [username, password]
    return [password] if password else []


def _encode(value: str | bytes) -> bytes:
    return value if isinstance(value, bytes) else value.encode(errors="surrogateescape")


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes().rstrip(b"\r\n")
    except OSError as error:
        # The message leaves out the path, which by mistake may be the password itself.
        raise Misconfigured(f"cannot read the URL's password file: {error.strerror}") from None


def _find_provider(target: str, folder: str) -> Any:
    module, _, name = target.partition(":")
    # Look in sys.modules first. If the module is being imported and is waiting for this connection,
    # importing it again from this thread would deadlock.
    provider = getattr(sys.modules.get(module), name, None)
    if provider is None:
        _make_importable(module.partition(".")[0], folder)
        try:
            provider = getattr(importlib.import_module(module), name)
        except Exception as error:
            # Other errors come from the module's own code, and may quote a secret.
            why = error if isinstance(error, ImportError | AttributeError) else type(error).__name__
            raise Misconfigured(f"cannot import the credential provider {target}: {why}") from None
    if isinstance(provider, type) or not callable(getattr(provider, "get_credentials", None)):
        raise Misconfigured(f"{target} must be an instance of redis-py's CredentialProvider")
    return provider


def _make_importable(package: str, folder: str) -> None:
    """The `rtq` command, unlike `python`, does not have the current folder on `sys.path`."""
    path = os.path.join(folder, package)
    if folder and folder not in sys.path and (os.path.isdir(path) or os.path.isfile(f"{path}.py")):
        sys.path.append(folder)


def _ask(provider: Any) -> list[bytes]:
    try:
        given = provider.get_credentials()
    except Exception as error:
        # A token service can be down for a while. Its error's text may quote a secret.
        raise Unavailable(
            f"the credential provider raised {type(error).__name__}; "
            "call its get_credentials() to see why"
        ) from None
    match given:
        case (str() | bytes() as password,):
            return _arguments(b"", _encode(password))
        case (str() | bytes() | None as username, str() | bytes() as password):
            return _arguments(_encode(username or ""), _encode(password))
    raise Misconfigured(
        "the credential provider's get_credentials() must return (username, password) "
        "or (password,)"
    )
