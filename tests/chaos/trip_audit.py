"""Comparing the trips in Redis with what their steps and undos wrote down."""

from collections import Counter, defaultdict
from itertools import pairwise

from rtq._store import tasks
from tests.chaos.audit import read
from tests.chaos.travel import MAX_FAILURES
from tests.support.audit import assert_consistent


def check_tries(info, steps, tries):
    by_step = defaultdict(list)
    for each in tries:
        by_step[each["step"]].append(each)
    assert len(by_step["pay"]) <= 1, "a step with once started twice"
    assert by_step["pay"] == [] or "pay" in [step.name for step in steps], "it started unseen"
    # An attempt that is cut short may lose one try of each step.
    cut_short = sum(each.outcome in ("orphaned", "interrupted") for each in info.attempts)
    for own in by_step.values():
        assert len({each["key"] for each in own}) <= 1, "a step's idempotency key changed"
        assert len(own) <= MAX_FAILURES + cut_short, "a step passed its max_failures"
    for step in steps:
        if step.kind == "step" and step.result:
            assert step.result in [each["receipt"] for each in by_step[step.name]]


def check_undos(info, steps, undos, entries):
    owed = [step for step in steps if step.undo and info.state != "completed"]
    undos = sorted(undos, key=lambda each: int(each.id.removeprefix("undo-")))
    expected = Counter((step.undo_task, step.result) for step in owed)
    assert Counter((each.id, *each.args) for each in undos) == expected
    # Concurrent steps can end in the same millisecond, and then either may be undone first.
    ended_at = {step.undo_task: step.ended_at for step in owed}
    assert all(ended_at[a.id] >= ended_at[b.id] for a, b in pairwise(undos)), "not newest first"
    for undo in undos:
        assert undo.state != "cancelled"
        undone = {each["receipt"] for each in entries[undo.id]["undone"]}
        assert undo.state == "failed" or undone == set(undo.args), "a step was not undone"
        assert undo.state == "completed" or undo.failures == undo.max_failures
    for earlier, later in pairwise(undos):
        # A frozen worker may go on with an attempt that has been reaped.
        valid = {each.number for each in earlier.attempts if each.outcome != "orphaned"}
        written = [*entries[earlier.id]["undo"], *entries[earlier.id]["undone"]]
        ended = max((each["at"] for each in written if each["attempt"] in valid), default=0)
        assert all(ended < each["at"] for each in entries[later.id]["undo"]), "undos overlapped"


def audit_trips(app, ledger):
    link, infos, entries = app._client.link, list(app.list()), read(ledger)
    trips, undos, in_doubt = [info for info in infos if not info.undoes], defaultdict(list), 0
    for info in infos:
        undos[info.undoes].append(info)
    for info in trips:
        steps = [row.info() for row in link.run(tasks.steps(info.id))]
        try:
            check_tries(info, steps, entries[info.id]["try"])
            check_undos(info, steps, undos[info.id], entries)
        except AssertionError as error:
            error.add_note(f"{info}\n{steps}\n{dict(entries[info.id])}\n{undos[info.id]}")
            raise
        in_doubt += any(step.in_doubt for step in steps)
    keys = {(t["id"], t["step"]): t["key"] for each in entries.values() for t in each["try"]}
    assert len(set(keys.values())) == len(keys), "two steps shared an idempotency key"
    assert_consistent(link)
    return {
        "trips": dict(Counter(info.state for info in trips)),
        "undos": dict(Counter(info.state for info in infos if info.undoes)),
        "payments in doubt": in_doubt,
    }
