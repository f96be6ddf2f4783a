"""How the sandbox's attempts reach its store, with no worker in between."""

from __future__ import annotations

import itertools
import json
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

from rtq._api.job import Job
from rtq._attempts import reads, writes
from rtq._attempts.messages import Channel, Message
from rtq._attempts.reports import Report
from rtq._codec import values
from rtq._connections.link import Link
from rtq._connections.ops import parse_lane, split_row
from rtq._core.errors import InvalidState
from rtq._core.text import quote
from rtq._store import attempt_context, clock, work
from rtq._store.step_rows import StepRow
from rtq._store.work import Claim


def _done(value: object) -> Future[Any]:
    answer = Future[Any]()
    answer.set_result(value)
    return answer


class SandboxChannel(Channel):
    check_error: Callable[[bytes, Report], Report]
    """Calls the probe functions of a lane's needs. The sandbox sets it."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def ask(self, job_id: int, message: Message) -> Future[Any]:
        if isinstance(message, writes.Write):
            return _done(self._reply_to(message))
        if isinstance(message, reads.AwaitNotice | reads.StopAttempt):  # There is no worker.
            return _done(None)
        if isinstance(message, reads.CheckError):
            report = self.check_error(message.lane, Report(message.outcome, b"", message.fields))
            return _done([report.outcome.encode(), report.fields.encode()])
        if isinstance(message, reads.SkipTime):
            return _done(self._link.run(clock.advance(self._link.prefix, message.ms)))
        return _done(self._link.run(attempt_context.answer(message)))

    def _reply_to(self, write: writes.Write) -> dict[str, Any] | None:
        raise NotImplementedError

    def flush(self) -> None:
        """Write what the attempt has printed."""


class Inline(SandboxChannel):
    """Writes an attempt's updates straight to the store. `lose_after` simulates a lost worker."""

    def __init__(self, link: Link, claim: Claim, lose_after: dict[str, int] | None = None) -> None:
        super().__init__(link)
        self._claim, self._left = claim, lose_after or {}
        self._asks, self._emits = itertools.count(1), itertools.count(1)
        self._unwritten: deque[work.Update] = deque()
        self._lock = threading.RLock()  # Writes must reach the store in the order of their numbers.

    def _reply_to(self, write: writes.Write) -> dict[str, Any] | None:
        with self._lock:
            self.flush()
            return self._write(work.Update(self._claim, write, next(self._asks)))

    def tell(self, job_id: int, message: Message) -> None:
        if not isinstance(message, writes.Write):  # It is for a worker.
            return
        if isinstance(message, writes.Emit):
            message.total = next(self._emits)
        self._unwritten.append(work.Update(self._claim, message))
        # A finalizer may print in the middle of a call to the store, so a print is written later.
        if not isinstance(message, writes.AppendPrint):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            while self._unwritten:
                self._write(self._unwritten.popleft())

    def _write(self, update: work.Update) -> dict[str, Any] | None:
        if 0 in self._left.values():
            return None
        (reply,) = self._link.run(work.update([update]))
        has_ended_a_step = reply and "row" in reply and StepRow.of(reply["row"]).has_ended
        if (kind := "step" if has_ended_a_step else update.write.kind) in self._left:
            self._left[kind] -= 1
        return None if 0 in self._left.values() else reply


class ReplayCheck(SandboxChannel):
    """For the replay of an attempt that has just completed. It writes nothing."""

    def __init__(self, link: Link, job: Job) -> None:
        super().__init__(link)
        self.job = job
        self._new_call: dict[str, str] | None = None

    @classmethod
    def of(cls, link: Link, job: Job) -> Self | None:
        """None unless the task has stored calls."""
        (context,) = link.run(attempt_context.read([job.id]))
        if not (context and "steps" in context["task"]):
            return None
        # The replay gets the checkpoint that the attempt began with, not the one that it stored.
        checkpoint = job.context["task"].get("checkpoint", b"") if job.context else b""
        context["task"] |= {"checkpoint": checkpoint, "step_room": 0}
        return cls(link, job._replace(context=context))

    def _reply_to(self, write: writes.Write) -> dict[str, Any] | None:
        is_change = isinstance(write, writes.CancelCall | writes.AmendCall)
        if is_change or not isinstance(write, writes.CallWrite):
            return {"keys": []}
        # This is a new call. A new step gets here before it runs, since `of` has left it no room.
        self._new_call = self._new_call or split_row(write.fields.encode())[0]
        return None

    def tell(self, job_id: int, message: Message) -> None:
        pass

    def require_same(self, first: Report, replayed: Report) -> None:
        if problem := self._problem(first, replayed):
            handler = parse_lane(self.job.lane.decode())[2]
            raise InvalidState(
                f"task {self.job.id} ({handler}) completed, but a replay of it would go wrong. "
                f"{problem} Put what can differ between attempts in a step, such as the time, a "
                "random value or a query. check_replay=False turns this check off"
            )

    def _problem(self, first: Report, replayed: Report) -> str | None:
        if call := self._new_call:
            if call["kind"] == "sleep":  # A polling loop may go round once more.
                return None
            return f"It would make the {call['kind']} {json.loads(call['name'])!r} anew."
        if replayed.outcome == "held":
            return f"It would be held. {replayed.error}"
        if replayed.outcome != "completed":
            return f"It would end as {replayed.outcome}: {replayed.error}."
        result, stored = replayed.value, self._link.vault.load(first.value)
        # A follow-up gets its id in the attempt that completes, and the result may hold that.
        for (old, *_), (new, *_) in zip(first.followups, replayed.followups, strict=False):
            result = result.replace(new.encode(), old.encode()) if len(old) == len(new) else result
        was, now = values.decode(stored), values.decode(result)
        if stored != result and was != now:
            return f"It would return {quote(now)}, and not {quote(was)}."
        return None
