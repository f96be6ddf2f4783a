"""A handler's waits. Like a step, each checks its arguments at once, and returns a flow."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from rtq._attempts import reads, writes
from rtq._codec import values
from rtq._connections.ops import SLICE, chunks, text
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState, TaskCancelled, WaitTimeout
from rtq._core.text import plural, storable
from rtq._models.tasks import Answer, Reason, Signal, State, TaskInfo, known
from rtq._replay.activity import Flow, mapped
from rtq._replay.digests import digest
from rtq._replay.entries import Entry
from rtq._replay.failures import ReplayedFailure
from rtq._replay.journal import Journal
from rtq._replay.naming import check_key, check_name
from rtq._store import tasks
from rtq._store.rows import task_info
from rtq._store.step_rows import StepRow

T = TypeVar("T")

MAX_TASKS = 100_000
_MAX_NAMES, _MAX_QUESTION = 100, 2000

_Look: TypeAlias = Callable[[], Flow[StepRow | None]]
"""Checks a wait. Its flow returns the wait's row if the wait is over, and else None."""


def _length_ms(entry: Entry, option: str, length: object) -> int | None:
    """A stored wait keeps the deadline that it first got, so its length is not looked at again."""
    is_stored = entry.stored and not entry.stored.has("cancelled")
    if is_stored or (length is None and option == "timeout"):
        return None
    return max(units.signed_duration_ms(option, length), 0)


def _find(journal: Journal, kind: str, name: str, *subject: object) -> Entry:
    """A wait other than a question is found by what it waits for."""
    own = digest(kind, None, *subject)
    return journal.find(kind, name, None, lambda: (own[:16],), lambda outer: own)


def _wait(journal: Journal, entry: Entry, waiting_for: str, look: _Look) -> Flow[StepRow]:
    def make() -> Flow[StepRow]:
        journal.save_effects()
        while not (row := (yield from look())):
            yield from journal.suspension.until_due(entry, waiting_for)
        return row

    return journal.perform(entry, make)


def _over(journal: Journal, entry: Entry, reply: dict[str, Any], lack: str) -> Flow[StepRow | None]:
    if (row := StepRow.of(reply["row"])).has_ended:
        return row
    if "timed_out" in reply:
        return (yield from journal.store_failure(entry, {"error": f"{lack} in time"}, {}))
    return None


def _timeout(entry: Entry, row: StepRow) -> WaitTimeout:
    error = WaitTimeout(values.decode(row.value)["error"])
    return ReplayedFailure(entry, fields="fatal 1").attach_to(error)


def _simple_wait(
    journal: Journal,
    entry: Entry,
    write: Callable[[str, str], writes.CallWrite],
    waiting_for: str,
    lack: str,
    **fields: object,
) -> Flow[StepRow]:
    def look() -> Flow[StepRow | None]:
        lines = entry.lines(journal.build, **fields)
        reply = yield from journal.writer.write(write(entry.row_key, lines))
        return (yield from _over(journal, entry, reply, lack))

    row = yield from _wait(journal, entry, waiting_for, look)
    if "failed" in row.fields:
        raise _timeout(entry, row)
    return row


def sleep(journal: Journal, duration: object, name: object) -> Flow[None]:
    """A negative duration is allowed, since a replay may compute it from a time now past."""
    checked = None if name is None else check_name("a sleep's name", name)
    entry = _find(journal, "sleep", checked or "sleep", checked)
    ms = _length_ms(entry, "duration", duration)
    flow = _simple_wait(
        journal, entry, writes.WaitForTime, "sleep", "", timeout_ms=ms, subjects=checked
    )
    return mapped(flow, lambda row: None)


def receive(journal: Journal, names: Sequence[object], timeout: object) -> Flow[Signal]:
    if not 1 <= len(names) <= _MAX_NAMES:
        raise InvalidInput(f"receive takes the names of 1 to {_MAX_NAMES} signals")
    checked = sorted({units.name("a signal's name", name) for name in names})
    joined = " ".join(checked)
    entry = _find(journal, "receive", joined, checked)
    ms = _length_ms(entry, "timeout", timeout)
    lack = f"no signal {' or '.join(checked)} came"
    write = partial(writes.WaitForSignal, names=checked)
    flow = _simple_wait(journal, entry, write, "signal", lack, timeout_ms=ms, subjects=joined)
    return mapped(flow, _signal)


def _signal(row: StepRow) -> Signal:
    return Signal(row.fields["signal"], values.decode(row.value, secrets=True))


def ask(
    journal: Journal, question: object, about: object, key: object, timeout: object
) -> Flow[Answer]:
    if not (isinstance(question, str) and question.strip() and len(question) <= _MAX_QUESTION):
        raise units.refuse("question", f"text of 1 to {_MAX_QUESTION:,} characters", question)
    words = storable(question)
    # `about` is only shown, and never rebuilt. So a model needs no annotation here.
    shown = about if values.is_storable("about", about) else values.flattened(about)
    encoded = values.encode("about", shown)
    subject = () if about is None else (digest(values.decode(encoded, secrets=True))[:16],)
    entry = journal.find(
        *("ask", words, check_key(key)),
        lambda: subject,
        lambda outer: digest("ask", outer, words, *subject),
        found_as=None if key is None else "",
    )
    ms = _length_ms(entry, "timeout", timeout)
    encoded = journal.facts.vault.compress(encoded)  # It is a line of the row, so never a blob.
    fields = {"timeout_ms": ms, "about": base64.b64encode(encoded).decode() or None}
    lack = "nobody answered its question"
    flow = _simple_wait(journal, entry, writes.WaitForAnswer, "question", lack, **fields)
    return mapped(flow, StepRow.result)


def _watch(
    journal: Journal, entry: Entry, ids: Sequence[str], spare: int, ms: int | None
) -> Flow[dict[str, Any]]:
    fields = entry.lines(journal.build, timeout_ms=ms)
    reply = yield from journal.writer.write(writes.WaitForTasks(entry.row_key, fields, ids, spare))
    if "behind" in reply:
        raise tasks.behind_in_sequence(text(reply["behind"]))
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
    entry = _find(journal, "wait_for", plural(len(ids), "task"), ids, needed)
    ms = _length_ms(entry, "timeout", timeout)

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
        return (yield from journal.store(entry, values.pack(ended), {}))

    return mapped(_wait(journal, entry, "task", look), lambda row: values.decode(row.value))


def _require_existing(journal: Journal, ids: Sequence[str]) -> Flow[None]:
    """A task that expires during the wait counts as ended. One missing at the start is an error."""
    if others := list(set(ids).difference(journal.stored_ids.values())):
        for id in (yield from journal.writer.read(reads.FindMissing(others))):
            raise tasks.not_found(id)


def result(journal: Journal, id: str, timeout: object, rebuild: Callable[[bytes], T]) -> Flow[T]:
    entry = _find(journal, "result", id, id)
    ms = _length_ms(entry, "timeout", timeout)
    return _result(journal, entry, partial(_look_at_subtask, journal, entry, ms), rebuild)


def _look_at_subtask(journal: Journal, entry: Entry, ms: int | None) -> Flow[StepRow | None]:
    id = entry.name
    while True:
        reply = yield from _watch(journal, entry, [id], 0, ms)
        if not reply.get("endings", [b""])[0]:
            return (yield from _over(journal, entry, reply, f"task {id} did not end"))
        info = yield from _read_task(journal, id)
        if info.state in (State.FAILED, State.CANCELLED):  # Otherwise it has just been retried.
            error = info.error or tasks.cancellation(id, info.reason)
            detail = {"error": error, "state": info.state, "reason": info.reason}
            return (yield from journal.store_failure(entry, detail, {}))


def _result(journal: Journal, entry: Entry, look: _Look, rebuild: Callable[[bytes], T]) -> Flow[T]:
    row = yield from _wait(journal, entry, "task", look)
    if "failed" not in row.fields:
        return (yield from journal.fitting(entry, partial(rebuild, row.value)))
    value, id = values.decode(row.value), entry.name
    if "state" not in value:
        raise _timeout(entry, row)
    failure = ReplayedFailure(entry, fields=f"subtask {id}\nfatal 1")
    if value["state"] == State.CANCELLED:
        raise failure.attach_to(TaskCancelled(value["error"]))
    # It may have been retried since, and a replay must still see the failure.
    now, reason = (yield from _read_task(journal, id)), known(Reason, value["reason"])
    then = dataclasses.replace(now, state=State.FAILED, reason=reason, error=value["error"])
    raise failure.attach_to(tasks.failure_of(then))


def _read_task(journal: Journal, id: str) -> Flow[TaskInfo]:
    (row,) = yield from journal.writer.read(reads.ReadTasks([id]))
    if not row:
        raise tasks.not_found(id)
    return task_info(row)
