"""The API's key, and the tokens that it signs. A token is a JWT that holds a `Permit`."""

from __future__ import annotations

import hmac
import os
import re
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias, get_args

import jwt

from rtq._core.errors import Error, Misconfigured

Right: TypeAlias = Literal["read", "send", "answer", "cancel"]
Kind: TypeAlias = Literal["task", "run", "sequence"]
RIGHTS: tuple[Right, ...] = get_args(Right)

# Whoever holds a token can try guesses at the key offline, so a short key would soon be found.
_KEY = re.compile(r"[!-~]{32,}")
_ALGORITHM = "HS256"


class Unauthorized(Error):
    """The request has no key or token that counts."""


class Permit(NamedTuple):
    kind: Kind
    id: str
    allow: list[Right]
    exp: int | None = None
    """When it expires, in seconds since the epoch. JWT fixes the name."""
    signal: str | None = None
    """The only signal that it may send."""
    namespace: str = ""
    enqueued_by: int = -1
    """A task or run that was enqueued after this millisecond only has the subject's id."""
    stamp: str | None = None
    """A sequence that lacks this stamp only has the subject's key."""


def _signing_key(key: str) -> bytes:
    """Derived, so that a JWT which some other program has signed with the key is not a token."""
    return hmac.digest(key.encode(), b"rtq token", "sha256")


class ApiKeys:
    """Those in $RTQ_API_KEY, between commas. The first signs, and all are accepted."""

    def __init__(self) -> None:
        self._keys = [each.strip() for each in os.environ.get("RTQ_API_KEY", "").split(",")]
        if not all(map(_KEY.fullmatch, self._keys)):
            rule = "have at least 32 random ASCII characters, with no spaces"
            raise Misconfigured(
                f"$RTQ_API_KEY must {rule if any(self._keys) else 'be set'}; "
                "make a key with `openssl rand -hex 32`"
            )

    def sign(self, permit: Permit) -> str:
        claims = {name: value for name, value in permit._asdict().items() if value is not None}
        return jwt.encode(claims, _signing_key(self._keys[0]), _ALGORITHM)

    def includes(self, given: str) -> bool:
        return any(hmac.compare_digest(given.encode(), key.encode()) for key in self._keys)

    def permit_of(self, token: str) -> Permit:
        for key in self._keys:
            with suppress(jwt.InvalidTokenError):
                try:
                    claims = jwt.decode(token, _signing_key(key), [_ALGORITHM])
                except jwt.ExpiredSignatureError:
                    raise Unauthorized("the token has expired; get a new one") from None
                return Permit(**claims)
        raise Unauthorized("this is neither the API's key, as a header, nor a token that it signed")
