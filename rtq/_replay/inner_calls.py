"""A step is tried again, and it has steps inside it. The new try replays those.

So the inner steps that completed do not run again, just as if the attempt had crashed in between.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from rtq._replay import cache
from rtq._replay.activity import Flow
from rtq._replay.branches import enclosing_step
from rtq._replay.entries import Entry, Record
from rtq._replay.journal import Journal


def prepare_replay(journal: Journal, step: Entry, error: Exception, newer_than: int) -> Flow[None]:
    """`error` has ended the step's try, which stored only calls numbered above `newer_than`."""
    made = journal.thread_calls.made_during(step)
    in_threads = [each for each in made if each.row_key not in journal.running]
    if not (step.has_inner_calls or in_threads):
        return
    journal.writer.forget(journal.escapes.leave_step(step, error))
    outer_steps = [each for each in (step, *in_threads) if each.has_inner_calls]
    with journal.matcher.lock:
        records = list(journal.matcher.records.values())
    known = [record for each in outer_steps for record in _inside(each, records)]
    known += (each.stored for each in in_threads if each.stored)
    first = min([newer_than + 1, *(each.number for each in known)])
    stored = yield from _reload(journal, outer_steps, first)
    journal.thread_calls.offer(step, in_threads, {each.row_key: each for each in stored})


@contextmanager
def continuing(journal: Journal, earlier: str) -> Iterator[Flow[object]]:
    """For a step that runs the function of an earlier step again, as LangGraph does after an
    interrupt. The calls in this block are inside the step whose row key is `earlier`.

    First run the flow that this gives. It makes the calls that are stored there replay.
    """
    step = journal.running[enclosing_step.get() or ""]
    journal.running[earlier] = stand_in = copy.copy(step)
    stand_in.row_key, stand_in.outer = earlier, step
    outer = enclosing_step.set(earlier)
    try:
        yield _reload(journal, [stand_in], 1)
    finally:
        enclosing_step.reset(outer)
        del journal.running[earlier]


def _reload(journal: Journal, steps: list[Entry], first: int) -> Flow[list[Record]]:
    """Make the calls inside these steps replay. Returns all stored calls from number `first` on."""
    yield from journal.writer.flush()
    stored = yield from cache.read_records(
        journal.facts.id, first, journal.facts.ask, journal.facts.vault.keys
    )
    for step in steps:
        journal.replay_inside(step, _inside(step, stored))
    return stored


def _inside(step: Entry, records: list[Record]) -> list[Record]:
    """The calls inside the step, at any depth."""
    outer_of = {each.row_key: each.identity.outer for each in records}

    def is_inside(outer: str | None) -> bool:
        return outer is not None and (outer == step.row_key or is_inside(outer_of.get(outer)))

    return [each for each in records if is_inside(each.identity.outer)]
