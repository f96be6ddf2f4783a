"""The way from an attempt to Redis."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from rtq._connections.ops import Argument


class Channel(Protocol):
    """`job_id` tells the attempts on one channel apart. An answer of None means that the attempt is
    over. lua/transitions/update.lua has the kinds of write."""

    def ask(
        self, job_id: int, kind: str, value: str | bytes, more: Sequence[Argument] = ()
    ) -> Future[Any]:
        """Write, and get the fields of the reply."""

    def tell(self, job_id: int, kind: str, value: str | bytes, number: int = 0) -> None:
        """Write, without waiting."""

    def read(self, job_id: int, question: str, subject: Any) -> Future[Any]:
        """See rtq/_store/attempt_context.py."""
