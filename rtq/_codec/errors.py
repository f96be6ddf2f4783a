"""Why a stored value cannot be read."""

from __future__ import annotations

from rtq._core.errors import Damaged, Error, Misconfigured, Unavailable

NO_KEY = "rtq.Misconfigured"
"""The `error_type` of an attempt that is held for a missing key. Its message may be encrypted."""


class Unreadable(Error):
    pass


class MissingKey(Unreadable, Misconfigured):
    def __init__(self, key_id: str) -> None:
        super().__init__(key_id)
        self.key_id = key_id

    def __str__(self) -> str:
        return (
            f"a value is encrypted with the key whose id is {self.key_id}, which this process "
            "lacks; add that key to $RTQ_ENCRYPTION_KEYS or App(encryption_keys=)"
        )


class BlobsUnavailable(Unreadable, Unavailable):
    """The blob store is away, refuses the request, or is not configured."""


class ValueLost(Unreadable, Damaged):
    """A blob is missing, or stored bytes have been altered."""
