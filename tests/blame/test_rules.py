"""Progress, narrow names, newcomers and calls of probe functions, one script at a time."""

import pytest

from rtq._store import fleet, probe_calls
from tests.support.audit import ask
from tests.support.rig import ids
from tests.support.waiting import outcomes
from tests.transitions.test_breaker import open_for, probe, state, trip

# The scripts are the same however they are loaded.
pytestmark = pytest.mark.parametrize("rig", ["fakeredis", "redis"], indirect=True)


@pytest.fixture(autouse=True)
def _llm(rig):
    rig.resource("llm", threshold=3, cooldown=100, max_cooldown=10_000)


def advance(rig, claim):
    assert rig.update(claim, "checkpoint", str(next(rig._rounds)))


def meet(rig, count, *needs, how="outage", **fields):
    """New tasks each meet an error, and are then out of the way."""
    for _ in range(count):
        task = rig.add(needs=["llm", *needs])
        getattr(rig, how)(rig.one(task), **fields)
        task.cancel()


@pytest.mark.parametrize("how", ["outage", "fail"])
def test_progress_breaks_a_row_and_an_unchanged_checkpoint_does_not(rig, how):
    rig.add(needs="llm")
    agent = rig.one()
    for expected in ("closed", "open"):
        meet(rig, 2 if expected == "closed" else 1, how=how)
        rig.update(agent, "checkpoint", "the same")
        meet(rig, 1, how=how)
        assert state(rig) == expected


def test_once_errors_are_known_to_be_scattered_a_row_must_be_twice_as_long(rig):
    rig.add(needs="llm")
    agent = rig.one()
    for _ in range(10):
        meet(rig, 1)
        advance(rig, agent)
    meet(rig, 5)
    assert state(rig) == "closed"
    meet(rig, 1)
    assert state(rig) == "open"


@pytest.mark.parametrize(("steps", "expected"), [(2, "open"), (3, "closed")])
def test_attempts_that_run_on_can_show_that_a_row_was_chance(rig, steps, expected):
    rig.add_many(6, needs="llm")
    claims = rig.claim()
    for number, claim in enumerate(claims):
        for _ in range(steps if number >= 3 else 0):
            advance(rig, claim)
        rig.outage(claim)
    assert state(rig) == "open"
    rig.outage(probe(rig))
    assert state(rig) == expected


def test_a_task_with_progress_is_blamed_from_its_sixth_outage_in_a_row(rig):
    task = rig.add(needs="llm", priority=1)
    for number in range(9):
        claim = rig.one(task)
        if number in (0, 3):
            advance(rig, claim)
        rig.add(needs="llm")
        good = rig.one()
        rig.outage(claim)
        rig.complete(good)
    assert outcomes(task) == ["outage"] * 8 + ["error"]


def test_progress_starts_the_backoff_over(rig):
    rig.resource("llm", threshold=None)
    task = rig.add(needs="llm", backoff=100)
    for _ in range(4):
        advance(rig, claim := rig.one(task))
        rig.outage(claim)
        rig.advance(126)


@pytest.mark.parametrize(("steps", "expected"), [(4, "open"), (5, "closed")])
def test_progress_alone_ends_no_probe_but_softens_its_error(rig, steps, expected):
    trip(rig)
    claim = probe(rig)
    for _ in range(steps):
        advance(rig, claim)
    assert state(rig) == "probing"
    rig.outage(claim)
    assert state(rig) == expected
    assert expected == "closed" or open_for(rig) == 100


ERRORS = pytest.mark.parametrize("error", [{"how": "fail"}, {"inferred": 1}], ids=str)


@ERRORS
@pytest.mark.parametrize("declared", [False, True])
def test_one_tenants_errors_hold_no_other_tenant(rig, error, declared):
    if declared:
        rig.resource("tenant:*")
    meet(rig, 5, "tenant:bad", **error)
    assert (state(rig), state(rig, "tenant:bad")) == ("closed", "open")
    for _ in range(3):
        rig.advance(1000)
        meet(rig, 1, "tenant:bad", **error)
    rig.add_many(3, needs=["llm", "tenant:good"])
    assert (state(rig), len(rig.claim())) == ("closed", 3)


@ERRORS
def test_errors_from_three_unrelated_names_open_the_shared_one(rig, error):
    for repo in "abc":
        meet(rig, 1, "tenant:1", f"repo:{repo}", **error)
    meet(rig, 1, "tenant:2", **error)
    assert state(rig) == "closed"
    meet(rig, 1, "tenant:3", **error)
    assert (state(rig), state(rig, "tenant:3")) == ("open", "closed")
    rig.advance(101)
    meet(rig, 1, "tenant:4", **error)
    assert (state(rig), open_for(rig)) == ("open", 200)


def test_a_retry_after_holds_only_the_tenant_that_got_it(rig):
    meet(rig, 1, "tenant:a", inferred=1, retry_after_ms=5000)
    assert (state(rig), state(rig, "tenant:a")) == ("closed", "open")


def test_a_named_outage_and_a_name_that_counts_nothing_are_not_explained(rig):
    meet(rig, 3, "tenant:a")
    assert (state(rig), state(rig, "tenant:a")) == ("open", "closed")
    rig.app.breaker("llm").reset()
    rig.resource("repo:*", threshold=None)
    meet(rig, 3, "repo:a", inferred=1)
    assert state(rig) == "open"


def test_a_tenants_task_is_not_blamed_for_what_only_other_tenants_got_through(rig):
    task = rig.add(needs=["llm", "tenant:bad"], priority=1)
    for _ in range(5):
        claim = rig.one(task)
        rig.add(needs=["llm", "tenant:good"])
        good = rig.one()
        rig.outage(claim, inferred=1)
        rig.complete(good)
    assert (task.info().failures, state(rig, "tenant:bad")) == (0, "open")


def lengthen(rig):
    rig.add(needs="llm")
    for _ in range(3):
        rig.outage(rig.one())
    for _ in range(6):
        rig.outage(probe(rig))
    assert (open_for(rig), rig.claim()) == (6400, [])


@pytest.mark.parametrize("priority", [0, 5])
def test_a_new_task_waits_one_base_cooldown_behind_a_lone_one(rig, priority):
    lengthen(rig)
    rig.advance(1050)
    assert rig.claim() == []
    healthy = rig.add(needs="llm", priority=priority)
    rig.advance(100)
    rig.complete(rig.one(healthy))
    assert state(rig) == "closed"


def test_a_new_task_that_cannot_start_shortens_nothing(rig):
    lengthen(rig)
    rig.add(needs="llm", queue="unserved")
    rig.advance(101)
    assert (rig.claim(), state(rig)) == ([], "open")


def test_a_new_task_does_not_shorten_a_retry_after(rig):
    lengthen(rig)
    for _ in range(2):
        rig.add(needs="llm")
        rig.outage(probe(rig), retry_after_ms=900_000)
    rig.add(needs="llm")
    rig.advance(800)
    assert (rig.claim(), state(rig)) == ([], "open")


def test_a_record_from_an_earlier_release_opens_and_is_not_shortened(rig):
    lengthen(rig)
    ask(rig.link, "HDEL", f"{rig.link.prefix}breaker:llm", "cools_at", "held_until", "newcomer_ms")
    healthy = rig.add(needs="llm")
    rig.advance(101)
    assert rig.claim() == []
    claim = probe(rig)
    assert ids([claim]) == [healthy.id]
    rig.outage(claim)
    assert open_for(rig) == 10_000


@pytest.fixture
def call(rig):
    """Takes the due call, if there is one, and answers it unless the problem is None."""
    rig.resource("llm", threshold=3, cooldown=100, probe=lambda: None)

    def call(problem):
        calls, _ = rig.run(probe_calls.take(["llm"], 4))
        for name, token in calls * 2 if problem is not None else ():
            rig.run(probe_calls.answer(name, token, problem))
        return calls

    return call


def test_while_the_function_raises_no_task_is_spent(rig, call):
    trip(rig)
    for _ in range(3):
        assert call("OSError: down")
        assert not call("")
        rig.advance(101)
        assert (state(rig), rig.claim()) == ("open", [])
    assert rig.run(fleet.breakers(["llm"]))[0].probe_error == "OSError: down"
    assert call("")
    assert (state(rig), len(rig.claim())) == ("probing", 1)


def test_a_function_that_has_only_passed_leaves_the_cooldown_alone(rig, call):
    trip(rig)
    assert call("")
    assert (state(rig), open_for(rig)) == ("open", 100)


@pytest.mark.parametrize("by", ["operator", "retry_after"])
def test_the_function_never_shortens_a_hold(rig, call, by):
    if by == "operator":
        rig.app.breaker("llm").open(900)
    else:
        meet(rig, 1, retry_after_ms=900_000)
        rig.advance(101)
        meet(rig, 1, retry_after_ms=900_000)
    assert call("down")
    rig.advance(101)
    assert call("")
    assert (state(rig), open_for(rig)) == ("open", 900)


def test_a_lost_call_passes_to_another_worker_and_its_late_answer_is_ignored(rig, call):
    trip(rig)
    (lost,) = call(None)
    assert not call(None)
    rig.advance(21)
    assert call("down")
    rig.run(probe_calls.answer(*lost, ""))
    assert rig.run(fleet.breakers(["llm"]))[0].probe_error == "down"


def test_with_nobody_to_call_the_function_a_task_probes(rig, call):
    trip(rig)
    assert call("down")
    rig.advance(121)
    rig.complete(rig.one())
    assert (state(rig), call("down")) == ("closed", [])
