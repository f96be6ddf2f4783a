"""The --url and --namespace of the running command, which suggested commands repeat.

They are kept in a context variable, because any layer may suggest a command in an error.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

_given: ContextVar[Mapping[str, str | None]] = ContextVar("given", default=MappingProxyType({}))

# Each place in a URL that can hold a password, and the shell variable that replaces it. A login
# with no colon is hidden whole, as it may be a password whose colon was forgotten.
_PASSWORDS = [
    ("REDIS_PASSWORD", re.compile(r"(://(?:[^:/?]*:)?)[^/?]+(?=@)")),
    ("REDIS_PASSWORD", re.compile(r"([?&]password=)[^&]+")),
    ("SENTINEL_PASSWORD", re.compile(r"([?&]sentinel_password=)[^&]+")),
]
# It skips a socket's path, and a URL in which a variable has already replaced the password.
_LOGIN = re.compile(r"://(?!/|\S*\$\{REDIS_PASSWORD\?\}@[^\s@]*(?!\S))\S*@")


def _for_shell(url: str) -> str:
    """The URL as one shell word, with no password in it."""
    # These characters are special even in double quotes, so each is escaped outside the quotes.
    hidden = escaped = re.sub(r'([$`"\\!])', r'"\\\1"', url)
    for variable, pattern in _PASSWORDS:
        hidden = pattern.sub(rf"\1${{{variable}?}}", hidden)
    if hidden == escaped:
        return shlex.quote(url)
    holders = (name for name, value in os.environ.items() if value == url and name.isidentifier())
    return f'"${holder}"' if (holder := min(holders, default=None)) else f'"{hidden}"'


@contextmanager
def given(option: str, value: str | None) -> Iterator[None]:
    """Within this block, suggested commands pass `value` as --url or --namespace."""
    token = _given.set({**_given.get(), option: value})
    try:
        yield
    finally:
        _given.reset(token)


def flags() -> list[str]:
    """The flags to add to a suggested command, quoted for a shell."""
    url, namespace = _given.get().get("url"), _given.get().get("namespace")
    words = ["--namespace", shlex.quote(namespace)] if namespace else []
    return [*words, "--url", _for_shell(url)] if url else words


def without_logins(message: str) -> str:
    """Hide the login of any URL that a message quotes."""
    return _LOGIN.sub("://***@", message)
