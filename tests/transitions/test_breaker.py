"""One test or more for each row of the state table in docs/contributing/breakers.md."""

import pytest

from rtq._attempts.reports import failure_report
from rtq._store import fleet
from tests.support.audit import ask
from tests.support.rig import ids, waits
from tests.support.waiting import outcomes


@pytest.fixture(autouse=True)
def _llm(rig):
    rig.resource("llm", threshold=3, cooldown=100, max_cooldown=350)


def state(rig, name="llm"):
    return rig.app.breaker(name).state


def open_for(rig):
    (info,) = rig.run(fleet.breakers(["llm"]))
    return round((info.open_until - info.opened_at).total_seconds())


def trip(rig, how="outage"):
    tasks = rig.add_many(3, needs="llm", max_failures=20)
    for claim in rig.claim(3):
        assert state(rig) == "closed"
        getattr(rig, how)(claim)
    assert state(rig) == "open"
    return tasks


def probe(rig):
    """Let the marker expire, and take the one claim that is allowed."""
    rig.advance(open_for(rig) + 1)
    assert state(rig) == "probing"
    (claim,) = rig.claim()
    assert rig.claim() == []
    return claim


def test_outages_in_a_row_open_it_and_other_tasks_flow(rig):
    tasks = trip(rig)
    free = rig.add()
    assert ids(rig.claim()) == [free.id]
    assert waits(tasks[0]) == [("breaker", "llm")]
    assert (open_for(rig), tasks[0].info().failures, tasks[0].info().deferrals) == (100, 0, 1)
    assert 90_000 < ask(rig.link, "PTTL", f"{rig.link.prefix}open:llm") <= 100_000


def test_a_success_between_outages_starts_the_count_again(rig):
    rig.add_many(5, needs="llm")
    for claim, how in zip(
        rig.claim(), ["outage", "outage", "complete", "outage", "outage"], strict=True
    ):
        getattr(rig, how)(claim)
    assert state(rig) == "closed"


def test_an_outage_backs_off_only_while_the_breaker_is_closed(rig):
    rig.add_many(3, needs="llm", backoff=10)
    assert [rig.outage(claim) for claim in rig.claim()] == ["pending", "pending", "ready"]


def test_retry_after_opens_it_at_once_and_adds_the_need(rig):
    task = rig.add()
    rig.outage(rig.one(), retry_after_ms=70_000)
    assert (state(rig), open_for(rig), task.info().needs, rig.claim()) == ("open", 70, ["llm"], [])


def test_different_tasks_failing_the_same_way_open_it_and_stay_failures(rig):
    tasks = trip(rig, "fail")
    assert [task.info().failures for task in tasks] == [1, 1, 1]
    rig.fail(probe(rig))
    assert (state(rig), open_for(rig), tasks[0].info().failures) == ("open", 200, 2)


def test_one_task_failing_again_and_again_does_not_open_it(rig):
    rig.add(needs="llm", max_failures=9)
    for _ in range(6):
        rig.fail(rig.one())
    assert state(rig) == "closed"


def test_failures_of_different_kinds_or_fatal_ones_do_not_open_it(rig):
    rig.add_many(8, needs="llm", max_failures=1)
    claims = rig.claim()
    for claim, kind in zip(claims, "AABA", strict=False):
        rig.fail(claim, kind)
    for claim in claims[4:]:
        rig.fail(claim, "Fatal", fatal=1)
    assert state(rig) == "closed"


def test_no_threshold_turns_off_both_counts(rig):
    rig.resource("llm", threshold=None)
    rig.add_many(12, needs="llm")
    for i, claim in enumerate(rig.claim()):
        (rig.outage if i < 6 else rig.fail)(claim)
    assert state(rig) == "closed"


def test_an_outcome_from_before_the_opening_only_resets_the_cooldown(rig):
    rig.add_many(2, needs="llm")
    early_outage, early_success = rig.claim()
    trip(rig)
    rig.outage(probe(rig))
    rig.outage(early_outage, retry_after_ms=9_000_000)
    rig.complete(early_success)
    assert (state(rig), open_for(rig)) == ("open", 200)
    rig.outage(probe(rig))
    assert open_for(rig) == 200  # Twice the first cooldown, where it would have been 350.


def test_a_probe_that_completes_closes_it_and_resets_the_cooldown(rig):
    trip(rig)
    rig.outage(probe(rig))
    rig.complete(probe(rig))
    assert (state(rig), len(rig.drain())) == ("closed", 2)
    trip(rig)
    assert open_for(rig) == 100


def test_a_probe_can_say_that_the_resource_is_healthy(rig):
    trip(rig, "fail")
    assert rig.update(probe(rig), "healthy", "llm")
    assert (state(rig), len(rig.claim())) == ("closed", 2)


def test_the_cooldown_doubles_up_to_its_cap(rig):
    trip(rig)
    for expected in (200, 350, 350):
        rig.outage(probe(rig))
        assert (state(rig), open_for(rig)) == ("open", expected)


def test_a_long_probe_closes_it_and_the_cooldown_keeps_doubling(rig):
    trip(rig)
    claim = probe(rig)
    assert 90_000 < claim.probe_alive_in_ms <= 100_000
    rig.advance(60)
    assert 0 < rig.beat(claim).probe_alive_in <= 40
    rig.advance(41)
    rig.beat(claim)
    assert state(rig) == "closed"
    for each in [*rig.claim(), claim]:
        rig.outage(each)
    assert (state(rig), open_for(rig)) == ("open", 200)


def test_a_long_probe_also_closes_a_breaker_that_failures_opened(rig):
    trip(rig, "fail")
    claim = probe(rig)
    rig.advance(101)
    rig.beat(claim)
    assert (state(rig), len(rig.claim())) == ("closed", 2)


@pytest.mark.parametrize("progress", [False, True])
def test_a_probe_without_progress_must_outlast_slow_failures(rig, progress):
    rig.add_many(3, needs="llm")
    claims = rig.claim()
    rig.advance(200)
    for claim in claims:
        rig.fail(claim, "timeout")
    claim = probe(rig)
    if progress:
        rig.update(claim, "checkpoint", "1")
    rig.advance(201)
    rig.beat(claim)
    assert state(rig) == ("closed" if progress else "probing")
    rig.advance(100)
    rig.beat(claim)
    assert state(rig) == "closed"


@pytest.mark.parametrize("outcome", ["error", "crashed", "deferred", "interrupted"])
def test_after_a_probe_that_ends_another_way_the_next_task_probes(rig, outcome):
    trip(rig)
    rig.end(probe(rig), failure_report(outcome, "unrelated", kind="KeyError"))
    assert (state(rig), len(rig.claim())) == ("probing", 1)


def test_a_dead_probe_does_not_close_it_and_the_next_task_probes(rig):
    trip(rig)
    probe(rig)
    rig.advance(1000)
    assert (state(rig), rig.claim()) == ("probing", [])
    rig.reap()
    assert (state(rig), len(rig.claim())) == ("probing", 1)


def test_the_probe_is_the_newest_task_that_never_started_or_else_the_oldest(rig):
    tried = trip(rig)
    older, newer = rig.add_many(2, needs="llm")
    for expected in (newer, older, tried[0]):
        claim = probe(rig)
        assert ids([claim]) == [expected.id]
        rig.outage(claim)


def test_lanes_rotate_to_probe_whatever_their_priorities(rig):
    rig.app.breaker("llm").open(100)
    rig.add_many(3, needs="llm", priority=100)
    rig.add_many(3, needs="llm", priority=-100)
    turns = []
    for _ in range(4):
        claim = probe(rig)
        turns.append(claim.lane.split()[1])
        rig.outage(claim)
    assert turns == [b"100", b"-100"] * 2


def test_a_lane_that_nobody_serves_does_not_keep_the_turn(rig):
    rig.join("gone", queues=["elsewhere"])
    rig.app.breaker("llm").open(100)
    rig.add(needs="llm", queue="elsewhere")
    assert rig.claim(worker="gone") == []
    served = rig.add(needs="llm")
    rig.advance(101)
    claims = rig.claim()
    rig.advance(0.2)
    assert ids(claims + rig.claim()) == [served.id]


def test_a_task_takes_its_probe_slots_and_limits_all_or_none(rig):
    rig.app.breaker("llm").open(100)
    rig.app.breaker("git").open(500)
    both, only_llm = rig.add(needs=["llm", "git"]), rig.add(needs="llm")
    rig.advance(101)
    rig.complete(rig.one(only_llm))
    assert rig.claim() == []
    rig.advance(400)
    rig.complete(rig.one(both))
    assert state(rig) == state(rig, "git") == "closed"


def test_a_task_that_alone_meets_outages_is_the_problem(rig):
    poison = rig.add(needs="llm", priority=1)
    for _ in range(4):
        claim = rig.one(poison)
        rig.add(needs="llm")
        good = rig.one()
        rig.outage(claim)
        rig.complete(good)
    assert outcomes(poison) == ["outage", "error", "error", "error"]
    assert (poison.info().reason, state(rig)) == ("failures_exhausted", "closed")


def test_a_task_is_not_blamed_if_the_breaker_opened_in_between(rig):
    tasks = trip(rig)
    rig.complete(probe(rig))
    for claim in rig.claim():
        rig.outage(claim)
    assert sum(task.info().failures for task in tasks) == 0


def test_reset_closes_it_and_frees_its_tasks(rig):
    trip(rig)
    assert rig.claim() == []
    rig.app.breaker("llm").reset()
    assert (state(rig), len(rig.claim())) == ("closed", 3)


def test_each_name_of_a_pattern_has_its_own_breaker(rig):
    rig.resource("repo:*", threshold=1)
    rig.add(needs="repo:a")
    rig.outage(rig.one(), "repo:a")
    assert (state(rig, "repo:a"), state(rig, "repo:b")) == ("open", "closed")


def test_an_outage_of_one_resource_is_no_evidence_about_another(rig):
    rig.add(needs="git")
    rig.outage(rig.one(), "git")
    rig.drain()
    task = rig.add(needs=["llm", "git"], max_failures=1)
    rig.outage(rig.one(task), "llm", retry_after_ms=1000)
    rig.add(needs="git")
    rig.drain()
    rig.advance(2)
    assert rig.outage(rig.one(task), "git") == "ready"
