"""Loading the values that an attempt begins with, and storing those that it ends with."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from rtq._api.current_sequence import request_for_missed
from rtq._api.execution import Execution
from rtq._attempts import reads
from rtq._attempts.endings import AttemptEnded
from rtq._attempts.reports import Report, failure_report
from rtq._calls import calls
from rtq._codec.envelopes import MARK, REFERENCE
from rtq._codec.errors import Unreadable
from rtq._codec.vault import LARGE_BYTES
from rtq._connections.ops import SLICE
from rtq._replay.activity import Flow
from rtq._replay.downloads import AHEAD_BYTES, Downloads, size_of
from rtq._store import sealing
from rtq._store.attempt_context import AttemptContext
from rtq._store.rows import Row
from rtq._store.tasks import VALUES

_OWN_VALUES = ("checkpoint", "effects", "sequence_state")
_PAGES_AHEAD = 16


def load(execution: Execution, *, is_async: bool) -> Flow[None]:
    """Raises `Unreadable` before the handler has started, so that it cannot catch that."""
    job, vault = execution.job, execution.host.app.vault
    downloads = Downloads(vault)
    if job.payload.startswith(MARK):
        execution.loaded_payload = yield from downloads.load(job.payload)
    if not job.context:
        return
    task = job.context["task"]
    sealing.require_notes(task, vault.keys)
    for name in _OWN_VALUES:
        if name in task:
            task[name] = yield from downloads.load(task[name])
    if "steps" in task:
        yield from execution.load_records()
    if is_async and vault.blobs:
        others = yield from _other_tasks(execution, job.context)
        job.context["loaded"] = yield from _load_ahead(downloads, others)


def _other_tasks(execution: Execution, context: AttemptContext) -> Flow[list[Row]]:
    """The first of the rows in `ctx.sequence.missed` and `ctx.parents`."""
    ids, rows = list[str](), list[Row]()
    if request := request_for_missed(execution, context["task"]):
        ids += (yield execution.ask(request)) or ()
    if context["parents"] is None:
        ids += (yield execution.ask(reads.ReadParentIds(execution.job.id))) or ()
    for _ in range(_PAGES_AHEAD):
        if page := ids[len(rows) : len(rows) + SLICE]:
            rows += (yield execution.ask(reads.ReadTasks(page))) or ()
    return [*rows, *(context["parents"] or ())]


def _load_ahead(downloads: Downloads, rows: list[Row]) -> Flow[dict[bytes, bytes]]:
    """A handler cannot await those properties, so loading their blobs would block its event loop.
    A blob that fails here is tried again, and raises, only if the handler asks for it."""
    room, loading, loaded = AHEAD_BYTES, {}, {}
    for stored in (row[name] for row in rows for name in VALUES if name in row):
        if stored.startswith(REFERENCE) and size_of(stored) <= room:
            room -= size_of(stored)
            loading[stored] = downloads.start(stored)
    for stored, future in loading.items():
        with suppress(Unreadable):
            loaded[stored] = yield future
    return loaded


def has_work(execution: Execution, report: Report) -> bool:
    """A quick test, since every attempt makes it."""
    may_be_large = len(report.value) > LARGE_BYTES or report.followups or report.state
    return bool(may_be_large or (execution.uploads and execution.uploads.is_busy))


def store(execution: Execution, report: Report) -> Flow[Report]:
    """Returns the report to send, once every value of the attempt is stored."""
    uploads, vault = execution.open_uploads(), execution.host.app.vault
    packed = [report.value, report.state or b"", *(each._payload for each in execution.followups)]
    is_large = report.outcome == "completed" and any(map(vault.is_large, packed))
    if execution.host.is_checking or not (is_large or uploads.is_busy):
        return report
    finish = partial(_stored, execution, report) if is_large else lambda: report
    try:
        stored: Report = yield uploads.after_writes(finish)
    except AttemptEnded:
        return failure_report("interrupted", "its claim was over")
    return stored


def _stored(execution: Execution, report: Report) -> Report:
    uploads, followups = execution.open_uploads(), []
    for call in execution.followups:
        template = call._template
        if not template.by_name:  # The worker stores the others, once it has checked them.
            payload = uploads.store(call._payload, template.options.get("tenant"))
            call = calls.Call(template, payload, call.id)
        followups.append(calls.to_plain(call))
    state = report.state and uploads.store(report.state)
    return report._replace(value=uploads.store(report.value), followups=followups, state=state)
