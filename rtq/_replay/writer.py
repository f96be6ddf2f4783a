"""An attempt's reads and writes. Redis gets the writes in the order in which they are sent."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any, NoReturn

from rtq._attempts import writes
from rtq._attempts.endings import AttemptEnded
from rtq._attempts.messages import Ask, Message
from rtq._calls.calls import lines
from rtq._connections.ops import chunks
from rtq._replay.activity import Activity, Flow
from rtq._replay.entries import Entry, Record
from rtq._replay.safe_points import SafePoints

_CONFIRMED_SECONDS = 0.5
_ENDS_A_CALL = (writes.StoreResult, writes.CancelCall)


class Writer:
    def __init__(
        self, ask: Ask, activity: Activity, safe_points: SafePoints, room: int, claimed_at: float
    ) -> None:
        self.room = room
        """How many more calls the task may store."""
        self._ask, self._activity, self._safe_points = ask, activity, safe_points
        self._confirmed_at = claimed_at
        self._lock = threading.RLock()
        self._unsent: list[writes.Write] = []
        self._last: Future[Any] | None = None

    @property
    def is_in_contact(self) -> bool:
        """Has Redis confirmed the claim within `_CONFIRMED_SECONDS`?"""
        return time.monotonic() - self._confirmed_at < _CONFIRMED_SECONDS

    def read(self, message: Message) -> Flow[Any]:
        if (value := (yield self._ask(message))) is None:
            self._lose_claim()
        return value

    def write(self, write: writes.Write) -> Flow[dict[str, Any]]:
        return (yield from self.answer(self.send(write)))

    def send(self, write: writes.Write) -> Future[Any]:
        """Write, without waiting."""
        with self._lock:
            self._send_unsent()
            return self._send_now(write)

    def send_later(self, write: writes.Write) -> None:
        """Hold a write back until the next one is sent. `forget` may yet drop it."""
        with self._lock:
            self._unsent.append(write)

    def amend(self, record: Record, **fields: object) -> None:
        """Change fields of a stored row. Empty text removes one."""
        if record.row:
            self.send_later(writes.AmendCall(record.row_key, lines(fields)))

    def forget(self, entries: Iterable[Entry], runs_again: str = "") -> None:
        """Forget failures, waits and cancels. A step or a spawn that completed stays stored."""
        keys = dict.fromkeys(each.row_key for each in entries)
        with self._lock:
            self._unsent = [
                each
                for each in self._unsent
                if not (isinstance(each, _ENDS_A_CALL) and each.key in keys)
            ]
            self._unsent += (writes.ForgetCalls(chunk, runs_again) for chunk in chunks(list(keys)))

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
            if not self._safe_points.is_in_guarded_step():
                raise AttemptEnded
        return reply

    def _send_unsent(self) -> None:
        unsent, self._unsent = self._unsent, []
        for write in unsent:
            self._send_now(write)

    def _send_now(self, write: writes.Write) -> Future[Any]:
        self._last = self._ask(write)
        self._last.add_done_callback(self._note_confirmed)
        return self._last

    def _note_confirmed(self, _: object) -> None:
        self._confirmed_at = time.monotonic()

    def _lose_claim(self) -> NoReturn:
        self._activity.cut_short()
        raise AttemptEnded
