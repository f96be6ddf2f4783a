"""An attempt's reads and writes. Redis gets the writes in the order in which they are sent."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, NoReturn

from rtq._attempts.endings import AttemptEnded
from rtq._connections.ops import Argument
from rtq._replay.activity import Activity, Flow
from rtq._replay.channel import Channel
from rtq._replay.safe_points import SafePoints

_CONFIRMED_SECONDS = 0.5


class _Write(NamedTuple):
    kind: str
    value: str | bytes
    more: Sequence[Argument]


class Writer:
    def __init__(
        self,
        channel: Channel,
        job_id: int,
        activity: Activity,
        safe_points: SafePoints,
        room: int,
        claimed_at: float,
    ) -> None:
        self.room = room
        """How many more calls the task may store."""
        self._channel, self._job_id = channel, job_id
        self._activity, self._safe_points = activity, safe_points
        self._confirmed_at = claimed_at
        self._lock = threading.RLock()
        self._unsent: list[_Write] = []
        self._last: Future[Any] | None = None

    @property
    def is_in_contact(self) -> bool:
        """Has Redis confirmed the claim just now?"""
        return time.monotonic() - self._confirmed_at < _CONFIRMED_SECONDS

    def read(self, question: str, subject: Any) -> Flow[Any]:
        if (value := (yield self._channel.read(self._job_id, question, subject))) is None:
            self._lose_claim()
        return value

    def write(self, kind: str, value: str | bytes, *more: Argument) -> Flow[dict[str, Any]]:
        return (yield from self.answer(self.send(kind, value, *more)))

    def send(self, kind: str, value: str | bytes, *more: Argument) -> Future[Any]:
        """Write, without waiting."""
        with self._lock:
            self._send_unsent()
            return self._ask(_Write(kind, value, more))

    def send_later(self, kind: str, value: bytes, *more: Argument) -> None:
        """For a write that matters only if the handler goes on. It goes ahead of the next one."""
        with self._lock:
            self._unsent.append(_Write(kind, value, more))

    def drop_unsent(self, row_keys: Collection[str]) -> None:
        """These calls' failures and cancels need not be stored after all."""
        with self._lock:
            self._unsent = [
                each
                for each in self._unsent
                if each.kind == "amend" or each.more[0] not in row_keys
            ]

    def flush(self) -> Flow[None]:
        """Returns once Redis has every write so far."""
        with self._lock:
            self._send_unsent()
        if self._last:
            yield from self.answer(self._last)

    def answer(self, answer: Future[Any]) -> Flow[dict[str, Any]]:
        reply: dict[str, Any] | None = answer.result() if answer.done() else (yield answer)
        if reply is None:
            self._lose_claim()
        self.room = reply.get("room", self.room)
        if "over" in reply:
            self._safe_points.revoke()
            raise AttemptEnded
        return reply

    def _send_unsent(self) -> None:
        unsent, self._unsent = self._unsent, []
        for write in unsent:
            self._ask(write)

    def _ask(self, write: _Write) -> Future[Any]:
        self._last = self._channel.ask(self._job_id, *write)
        self._last.add_done_callback(self._note_confirmed)
        return self._last

    def _note_confirmed(self, _: object) -> None:
        self._confirmed_at = time.monotonic()

    def _lose_claim(self) -> NoReturn:
        self._activity.cut_short()
        raise AttemptEnded
