"""Encryption with AES-256-GCM, under keys that can rotate.

An encrypted value is `_HEADER`, the ciphertext and its tag. The header is authenticated too.

Each value has a key of its own, which is derived from the app's key and a random salt. With random
nonces under one key, GCM is safe for only 2**32 values, and a busy queue writes that many in days.
"""

from __future__ import annotations

import base64
import hmac
import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from rtq._codec.envelopes import ENCRYPTED
from rtq._codec.errors import MissingKey, ValueLost
from rtq._codec.scalars import is_secret
from rtq._core import extras
from rtq._core.errors import InvalidInput

NO_KEY = "none"
"""In first place, this means to write in the clear. The keys after it still read."""

_KEY_BYTES, _SALT_BYTES, _TAG_BYTES = 32, 16, 16
_MAX_KEYS = 16
# Commas, brackets, a byte-order mark, quotes of any kind, and the `b` before Python's bytes.
_AROUND_KEYS = r"""(?<![\w+/-])b['"](?=[\w+/-])|[][,'"\ufeff\u2018\u2019\u201c\u201d]"""
_HEADER = struct.Struct(f">{len(ENCRYPTED)}s4sI{_SALT_BYTES}s")
"""The envelope's mark, the key's id, the length of the plain bytes, and the salt."""
_NONCE = bytes(12)  # A derived key is used once.


def _text_of(given: Any) -> str | None:
    given = given.get_secret_value() if is_secret(given) else given
    written = given.decode(errors="replace") if isinstance(given, bytes) else given
    return written if isinstance(written, str) else None


def _words(written: str) -> list[str]:
    """Keys come from files, JSON and what Python prints. Docker's --env-file keeps quotes."""
    return re.sub(_AROUND_KEYS, " ", written).split()


def _split(option: str, given: object) -> list[str]:
    """One word for each key. What can be no key becomes an empty word, for `_parse` to refuse."""
    if (written := _text_of(given)) is not None:
        listed = _words(written) or ([""] if written.strip() else [])
    elif isinstance(given, list | tuple):
        each_words = (_words(_text_of(each) or "") for each in given)
        listed = [words[0] if len(words) == 1 else "" for words in each_words]
    else:
        raise InvalidInput(f"{option} must be a list of keys")
    if len(listed) - (NO_KEY in listed) > _MAX_KEYS:
        raise InvalidInput(f"{option} may have up to {_MAX_KEYS} keys")
    return listed


def _parse(option: str, position: int, word: str) -> bytes:
    """The error says nothing of what was given, which may be nearly a key."""
    with suppress(ValueError):
        bare = word.rstrip("=")  # Some tools leave out the padding.
        key = base64.b64decode(bare + "=" * (-len(bare) % 4), b"-_", validate=True)
        if len(key) == _KEY_BYTES:
            return key
    if word == NO_KEY:
        raise InvalidInput(f"in {option}, `{NO_KEY}` can only be in first place")
    raise InvalidInput(
        f"key {position} of {option} is not {_KEY_BYTES} bytes in base64; "
        f"`openssl rand -base64 {_KEY_BYTES}` makes one"
    )


def _id_of(key: bytes) -> bytes:
    return hmac.digest(key, b"rtq key id", "sha256")[:4]


@cache
def _library() -> tuple[Any, type[Exception]]:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM, InvalidTag


def _cipher(key: bytes, salt: bytes) -> Any:
    return _library()[0](hmac.digest(key, b"rtq value " + salt, "sha256"))


class Keys:
    """An app's keys. The first writes, and all read. `option` names them in an error."""

    def __init__(self, given: object = (), option: str = "encryption_keys") -> None:
        listed = _split(option, given)
        skipped = int(listed[:1] == [NO_KEY])
        keys = [_parse(option, *each) for each in enumerate(listed[skipped:], 1 + skipped)]
        if keys:
            extras.require("encryption", "cryptography")
        self._by_id = {_id_of(key): key for key in keys}
        self._writer = _id_of(keys[0]) if keys and not skipped else None
        self.encrypts = self._writer is not None

    def __bool__(self) -> bool:
        return bool(self._by_id)

    @property
    def ids(self) -> list[str]:
        """These are safe to show."""
        return [id.hex() for id in self._by_id]

    def reveal(self) -> Sequence[str]:
        """The keys themselves, for a runner to pass to its worker."""
        written = [base64.b64encode(key).decode() for key in self._by_id.values()]
        return written if self.encrypts else [NO_KEY, *written]

    def encrypt(self, plain: bytes) -> bytes:
        """Returns the bytes as they are if there are none, or if no key writes."""
        if not (plain and self._writer):
            return plain
        salt = os.urandom(_SALT_BYTES)
        header = _HEADER.pack(ENCRYPTED, self._writer, len(plain), salt)
        sealed: bytes = _cipher(self._by_id[self._writer], salt).encrypt(_NONCE, plain, header)
        return header + sealed

    def decrypt(self, stored: bytes) -> bytes:
        """Returns the bytes as they are if they are not encrypted."""
        if not stored.startswith(ENCRYPTED):
            return stored
        if len(stored) >= _HEADER.size:
            _, id, _, salt = _HEADER.unpack_from(stored)
            if id not in self._by_id:
                raise MissingKey(id.hex())
            header, sealed = stored[: _HEADER.size], memoryview(stored)[_HEADER.size :]
            with suppress(_library()[1]):
                plain: bytes = _cipher(self._by_id[id], salt).decrypt(_NONCE, sealed, header)
                return plain
        raise ValueLost("an encrypted value has been altered since it was stored")

    def try_decrypt(self, stored: bytes) -> bytes:
        """For reports, which show what stays encrypted as `encrypted`."""
        try:
            return self.decrypt(stored)
        except (MissingKey, ValueLost):
            return stored


def pieces(joined: bytes) -> Iterator[tuple[bytes, int]]:
    """Split output whose writes were encrypted one by one, or were not encrypted at all.

    Yields each piece, and its length in the clear.
    """
    at = 0
    while at < len(joined):
        if joined.startswith(ENCRYPTED, at) and at + _HEADER.size <= len(joined):
            length = _HEADER.unpack_from(joined, at)[2]
            end = at + _HEADER.size + length + _TAG_BYTES
        else:
            end = found if (found := joined.find(ENCRYPTED, at + 1)) > 0 else len(joined)
            length = end - at
        yield joined[at:end], length
        at = end
