"""The manual's timelines that need several attempts at once, which the sandbox cannot run."""

import pytest

from tests.support.rig import waits
from tests.transitions.test_breaker import open_for, state


def start_the_second_probe(rig):
    """From 10:00:00 to 10:01:30 in docs/explanation/breakers.md."""
    rig.add_many(8, needs="llm")
    for claim in rig.claim(5):
        rig.outage(claim)
    assert (state(rig), open_for(rig)) == ("open", 30)
    rig.advance(30.1)
    rig.outage(rig.one())
    assert (state(rig), open_for(rig)) == ("open", 60)
    rig.advance(60.1)
    return rig.one()


def test_a_long_probe_passes_after_the_current_cooldown(rig):
    probe = start_the_second_probe(rig)
    rig.advance(10)
    rig.update(probe, "checkpoint", "1")
    rig.advance(30)
    rig.beat(probe)
    assert (state(rig), rig.claim()) == ("probing", [])
    rig.advance(20)
    rig.beat(probe)
    assert (state(rig), len(rig.claim())) == ("closed", 7)


@pytest.mark.parametrize(("first", "opens_for"), [(1200, 1200), (10, 30)])
def test_a_probes_retry_after_counts_as_far_as_an_earlier_one_confirms_it(rig, first, opens_for):
    rig.add_many(2, needs="llm")
    rig.outage(*rig.claim(1), retry_after_ms=first * 1000)
    assert open_for(rig) == min(first, 30)
    rig.advance(31)
    rig.outage(rig.one(), retry_after_ms=3_600_000)
    assert open_for(rig) == opens_for


def fill_both_limits(rig, priority_of_summary=0):
    """The first row of the table in docs/explanation/limits.md."""
    rig.resource("llm", concurrency=2)
    rig.resource("repo", concurrency=1)
    running = [rig.one(rig.add(needs=need)) for need in ("llm", "llm", "repo")]
    fix = rig.add(needs=["llm", "repo"])
    summary, lint = rig.add(needs="llm", priority=priority_of_summary), rig.add(needs="repo")
    assert rig.claim() == []
    return running, (fix, summary, lint)


def test_capacity_is_kept_for_a_task_that_needs_two_limits(rig):
    (summary_1, summary_2, lint_1), (fix, summary_3, lint_2) = fill_both_limits(rig)
    rig.complete(summary_1)
    assert (rig.claim(), waits(summary_3)) == ([], [("turn", "llm")])
    rig.complete(lint_1)
    fixing = rig.one(fix)
    rig.complete(summary_2)
    rig.one(summary_3)
    rig.complete(fixing)
    rig.one(lint_2)


def test_a_higher_priority_takes_the_capacity(rig):
    (summary_1, *_), (_, summary_3, _) = fill_both_limits(rig, priority_of_summary=10)
    rig.complete(summary_1)
    rig.one(summary_3)


def test_no_capacity_is_kept_for_a_task_behind_an_open_breaker(rig):
    (summary_1, *_), (_, summary_3, _) = fill_both_limits(rig)
    rig.complete(summary_1)
    assert rig.claim() == []
    rig.app.breaker("repo").open("10m")
    rig.advance(1.1)
    rig.one(summary_3)


def test_a_limit_keeps_capacity_only_once_the_task_has_found_it_full(rig):
    rig.resource("llm", concurrency=2)
    rig.resource("repo", concurrency=1)
    summary_1, lint_1 = (rig.one(rig.add(needs=need)) for need in ("llm", "repo"))
    fix = rig.add(needs=["llm", "repo"])
    rig.one(rig.add(needs="llm"))
    lint_2 = rig.add(needs="repo")
    rig.complete(lint_1)
    assert (rig.claim(), waits(lint_2)) == ([], [("turn", "repo")])
    rig.complete(summary_1)
    rig.one(fix)
