"""A handler's waits. Each checks its arguments at once, and returns a flow."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from rtq._core import units, values
from rtq._core.errors import InvalidInput, InvalidState, TaskCancelled, WaitTimeout
from rtq._core.models import Reason, State, known
from rtq._core.text import plural, storable
from rtq._replay.activity import Block, Flow
from rtq._replay.failures import Failure
from rtq._replay.journal import Entry, Journal
from rtq._replay.steps import check_name
from rtq._store import tasks
from rtq._store.ops import SLICE, chunks, text
from rtq._store.rows import task_info
from rtq._store.step_rows import StepRow

MAX_TASKS = 100_000
_MAX_NAMES, _MAX_QUESTION = 100, 2000
# While another branch's step runs, the attempt cannot suspend, so a wait looks again by itself.
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 0.5, 30.0

_Look: TypeAlias = Callable[[], Flow[StepRow | None]]
"""Returns the wait's row once it is over."""


def _timeout_ms(timeout: object) -> int | None:
    return None if timeout is None else max(units.signed_duration_ms("timeout", timeout), 0)


def _wait(journal: Journal, entry: Entry, waiting_for: str, look: _Look) -> Flow[StepRow]:
    row, pause = entry.stored, _FIRST_PAUSE_SECONDS
    try:
        if row and row.has_ended:
            journal.effects.pass_step(int(row.fields["attempt"]))
            return row
        yield from journal.store_failures()
        journal.activity.require_open()
        while not (row := (yield from look())):
            yield Block(entry.key, waiting_for, pause)
            pause = min(pause * 2, _LAST_PAUSE_SECONDS)
    except asyncio.CancelledError:
        journal.has_cancelled_a_wait = True
        raise
    finally:
        journal.end_wait()
    journal.effects.pass_step(journal.attempt)
    return row


def _failed(journal: Journal, entry: Entry, **detail: Any) -> StepRow:
    journal.note_failure(entry, detail)
    return StepRow({"failed": "1"}, values.pack(detail))


def _over(journal: Journal, entry: Entry, reply: dict[str, Any], lack: str) -> StepRow | None:
    if (row := StepRow.of(reply["row"])).has_ended:
        return row
    return _failed(journal, entry, error=f"{lack} in time") if "timed_out" in reply else None


def _timeout(entry: Entry, row: StepRow) -> WaitTimeout:
    error = WaitTimeout(values.decode(row.value)["error"])
    return Failure(entry.key, fields="fatal 1").attach_to(error)


def _simple_wait(
    journal: Journal, entry: Entry, waiting_for: str, lack: str, fields: str, *names: str
) -> Flow[Any]:
    def look() -> Flow[StepRow | None]:
        reply = yield from journal.write(entry.kind, "", entry.key, fields, *names)
        return _over(journal, entry, reply, lack)

    row = yield from _wait(journal, entry, waiting_for, look)
    if "failed" in row.fields:
        raise _timeout(entry, row)
    return row.result()


def sleep(journal: Journal, duration: object, name: object) -> Flow[None]:
    """A time that has passed is fine, since a replay may work it out anew."""
    ms = max(units.signed_duration_ms("duration", duration), 0)
    checked = None if name is None else check_name("a sleep's name", name)
    entry = journal.find("sleep", checked or "sleep", checked)
    return _simple_wait(journal, entry, "sleep", "", entry.lines(timeout_ms=ms, subjects=checked))


def receive(journal: Journal, names: Sequence[object], timeout: object) -> Flow[Any]:
    if not 1 <= len(names) <= _MAX_NAMES:
        raise InvalidInput(f"receive takes the names of 1 to {_MAX_NAMES} signals")
    checked = sorted({units.name("a signal's name", name) for name in names})
    ms, joined = _timeout_ms(timeout), " ".join(checked)
    entry = journal.find("receive", joined, checked)
    fields, lack = entry.lines(timeout_ms=ms, subjects=joined), " or ".join(checked)
    return _simple_wait(journal, entry, "signal", f"no signal {lack} came", fields, *checked)


def ask(journal: Journal, question: object, timeout: object) -> Flow[Any]:
    if not (isinstance(question, str) and question.strip() and len(question) <= _MAX_QUESTION):
        raise units.refuse("question", f"text of 1 to {_MAX_QUESTION:,} characters", question)
    ms, words = _timeout_ms(timeout), storable(question)
    entry = journal.find("ask", words, words)
    lack = "nobody answered its question"
    return _simple_wait(journal, entry, "question", lack, entry.lines(timeout_ms=ms))


def _watch(
    journal: Journal, entry: Entry, ids: Sequence[str], spare: int, ms: int | None
) -> Flow[dict[str, Any]]:
    fields = entry.lines(timeout_ms=ms)
    reply = yield from journal.write("wait_for", str(spare), entry.key, fields, *ids)
    if "deadlock" in reply:
        raise InvalidState(
            f"task {text(reply['deadlock'])} is this one, or a spawner above it, so the wait "
            "might never end; use ctx.then for what is to follow a task"
        )
    return reply


def wait_for(
    journal: Journal, ids: Sequence[str], count: object, timeout: object
) -> Flow[list[str]]:
    """The flow returns the ids of the tasks that have ended."""
    ids = sorted(set(ids))
    needed = len(ids) if count is None else units.whole("count", count, 0, len(ids))
    ms = _timeout_ms(timeout)
    entry = journal.find("wait_for", plural(len(ids), "task"), ids, needed)

    def look() -> Flow[StepRow | None]:
        ended: list[str] = []
        timed_out = False
        if not entry.stored:
            yield from _require_existing(journal, ids)
        for chunk in chunks(ids, 2 * SLICE):
            reply = yield from _watch(journal, entry, chunk, len(ids) - needed, ms)
            ended += (id for id, state in zip(chunk, reply["endings"], strict=True) if state)
            timed_out |= "timed_out" in reply
        if len(ended) < needed and not timed_out:
            return None
        yield from journal.write("step", values.pack(ended), entry.key, entry.lines())
        return StepRow({}, values.pack(ended))

    def flow() -> Flow[list[str]]:
        return list(values.decode((yield from _wait(journal, entry, "task", look)).value))

    return flow()


def _require_existing(journal: Journal, ids: Sequence[str]) -> Flow[None]:
    """A task that goes while it is waited for has ended, but one that never was is a mistake."""
    if others := list(set(ids).difference(journal.spawned_as.values())):
        for id in (yield from journal.read("missing", others)):
            raise tasks.not_found(id)


def result(journal: Journal, id: str, timeout: object) -> Flow[Any]:
    """The flow returns the result as it is stored, which may be `Typed`."""
    ms = _timeout_ms(timeout)
    entry = journal.find("result", id, id)
    return _result(journal, entry, partial(_look_at_subtask, journal, entry, ms))


def _look_at_subtask(journal: Journal, entry: Entry, ms: int | None) -> Flow[StepRow | None]:
    id = entry.name
    while True:
        reply = yield from _watch(journal, entry, [id], 0, ms)
        if not reply.get("endings", [b""])[0]:
            return _over(journal, entry, reply, f"task {id} did not end")
        (row,) = yield from journal.read("rows", [id])
        if not row:
            raise tasks.not_found(id)
        if (info := task_info(row)).state in (
            State.FAILED,
            State.CANCELLED,
        ):  # Else it was retried.
            error = info.error or tasks.cancellation(id, info.reason)
            return _failed(journal, entry, error=error, state=info.state, reason=info.reason)


def _result(journal: Journal, entry: Entry, look: _Look) -> Flow[Any]:
    row = yield from _wait(journal, entry, "task", look)
    value, id = values.decode(row.value, typed=True), entry.name
    if "failed" not in row.fields:
        return value
    if "state" not in value:
        raise _timeout(entry, row)
    failure = Failure(entry.key, fields=f"subtask {id}\nfatal 1")
    if value["state"] == State.CANCELLED:
        raise failure.attach_to(TaskCancelled(value["error"]))
    (subtask,) = yield from journal.read("rows", [id])
    if not subtask:
        raise tasks.not_found(id)
    # It may have been retried since, and a replay must still see the failure.
    then = {
        "state": State.FAILED,
        "reason": known(Reason, value["reason"]),
        "error": value["error"],
    }
    raise failure.attach_to(tasks.failure_of(dataclasses.replace(task_info(subtask), **then)))
