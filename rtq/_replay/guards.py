"""`ctx.changed`, which guards a step that a deploy has inserted or renamed."""

from __future__ import annotations

from rtq._codec import values
from rtq._replay.activity import Flow, Pause, mapped
from rtq._replay.branches import enclosing_step
from rtq._replay.digests import digest
from rtq._replay.journal import Journal
from rtq._replay.naming import check_name
from rtq._store.step_rows import StepRow


def changed(journal: Journal, name: object) -> Flow[bool]:
    """The first call with a name decides, and is stored. Later ones only repeat its answer."""
    label = check_name("the name given to changed", name)
    scope = enclosing_step.get(), label
    if scope in journal.guards_made:
        return _same_answer(journal, label)
    journal.guards_made.add(scope)
    entry = journal.find("changed", label, None, tuple, lambda outer: digest("changed", *scope))

    def make() -> Flow[StepRow]:
        if label not in journal.guards:
            is_ahead = yield from journal.divergence.is_ahead(entry)
            journal.guards.setdefault(label, is_ahead)
        entry.is_inserted = not journal.guards[label]
        return (yield from journal.store(entry, values.pack(journal.guards[label]), {}))

    return mapped(journal.perform(entry, make), lambda row: bool(values.decode(row.value)))


def _same_answer(journal: Journal, name: str) -> Flow[bool]:
    branch = journal.activity.tree.here()
    branch.is_parked = True
    try:
        while name not in journal.guards:  # Another branch is deciding.
            yield Pause(0.005)
            journal.activity.require_open()
    finally:
        branch.is_parked = False
    return journal.guards[name]
