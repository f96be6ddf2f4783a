"""Asking Redis to start a try of a step, and waiting until it may."""

from __future__ import annotations

import math
import time
from typing import Any

from rtq._attempts import reads, writes
from rtq._calls.calls import lines
from rtq._connections.ops import text
from rtq._replay.activity import Flow, Pause
from rtq._replay.entries import Entry
from rtq._replay.journal import Journal

IN_PLACE_SECONDS = 2.0
"""A step that must wait for longer suspends its task."""
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 0.02, 0.5
# The time that Redis takes to answer must not turn a wait of two seconds into a suspension.
_SLACK_SECONDS = 0.25
# The real time for which other branches run, whenever the sandbox skips a wait.
_SKIP_SECONDS = 0.002


def start_try(journal: Journal, entry: Entry, terms: dict[str, object]) -> Flow[dict[str, Any]]:
    """Returns Redis's reply once that is no longer to wait: it has `go`, or else `refused`."""
    began, line, needs = time.monotonic(), journal.line, terms.get("needs")
    try:
        while True:
            if (yield from line.enter(entry, needs)):
                yield from journal.before_work(entry, will_ask=True)
                began = time.monotonic()
            journal.running[entry.row_key] = entry  # The try has begun once Redis has this write.
            start = writes.StartTry(entry.row_key, entry.lines(journal.build), lines(terms))
            reply = yield from journal.writer.write(start)
            if "go" in reply or "refused" in reply:
                return reply
            journal.safe_points.end_step(entry)
            if "line" in reply and not journal.facts.in_sandbox:
                yield from _wait_in_line(journal, entry, reply, began)
            elif "waiting_for" in reply:
                if "line" not in reply:
                    line.leave(entry, needs)
                kind = text(reply["waiting_for"])
                seconds = reply["wait_ms"] / 1000 if "wait_ms" in reply else None
                began -= yield from _wait(journal, entry, kind, seconds, began)
            yield from journal.before_work(entry, will_ask=True)
    finally:
        line.leave(entry, needs)


def _must_stay(journal: Journal, entry: Entry) -> bool:
    """A suspension would end the step around this one. And a sync call on an event loop keeps the
    other steps there from finishing, which a suspension waits for."""
    return bool(entry.outer) or not (entry.can_pause or journal.activity.busy == 1)


def _wait_in_line(
    journal: Journal, entry: Entry, reply: dict[str, Any], began: float
) -> Flow[None]:
    """Returns when the step's turn may have come."""
    if _must_stay(journal, entry):
        yield from journal.line.pause(entry, reads.ASK_AGAIN_SECONDS)
        return
    left = began + IN_PLACE_SECONDS + _SLACK_SECONDS - time.monotonic()
    if reply["line"] == b"short" and left > 0 and (yield from journal.line.pause(entry, left)):
        return
    if journal.is_concurrent:  # Other branches may keep the attempt from suspending.
        journal.line.listen()
    journal.save_effects()
    yield from journal.suspension.until_due(entry, text(reply["waiting_for"]))


def _wait(
    journal: Journal, entry: Entry, waiting_for: str, seconds: float | None, began: float
) -> Flow[float]:
    """Returns when it is worth asking again, with any seconds that the sandbox's clock skipped.
    With no `seconds`, the wait ends when it is woken."""
    waited = time.monotonic() - began
    is_short = waited + (seconds or 0) <= IN_PLACE_SECONDS + _SLACK_SECONDS / 2
    must_stay = _must_stay(journal, entry)
    if journal.facts.in_sandbox and seconds and (is_short or must_stay):
        yield journal.facts.ask(reads.SkipTime(math.ceil(seconds * 1000)))
        yield Pause(_SKIP_SECONDS)
        return seconds
    if must_stay or (is_short and not entry.can_pause):
        pause = min(max(waited / 2, _FIRST_PAUSE_SECONDS), _LAST_PAUSE_SECONDS)
        yield Pause(min(pause, math.inf if seconds is None else seconds))
    else:
        journal.save_effects()
        stay_until = began + IN_PLACE_SECONDS + _SLACK_SECONDS if is_short else 0
        yield from journal.suspension.until_due(entry, waiting_for, stay_until)
    return 0
