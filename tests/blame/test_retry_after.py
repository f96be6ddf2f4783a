"""Whom a Retry-After holds: the task that got it, and all others only once a second task agrees."""

import pytest

import rtq
import rtq.testing
from tests.support.rig import ids, waits
from tests.support.waiting import outcomes
from tests.transitions.test_breaker import open_for, probe, state

DAY = 86_400
on_real_redis = pytest.mark.parametrize("rig", ["redis"], indirect=True)


@pytest.fixture
def told(rig):
    """Has a task meet an outage with a Retry-After. It is a new task, unless a claim is given."""
    rig.resource("llm", threshold=3, cooldown=100, max_cooldown=10_000)

    def told(seconds, claim=None, needs=(), **fields):
        task = None if claim else rig.add(needs=["llm", *needs])
        rig.outage(claim or rig.one(task), retry_after_ms=seconds * 1000, **fields)
        return task

    return told


def new_probe(rig):
    task, claim = rig.add(needs="llm"), probe(rig)
    assert ids([claim]) == [task.id]
    return claim


@on_real_redis
def test_one_header_holds_its_task_and_the_others_for_one_cooldown(rig, told):
    oversized = told(DAY)
    others = rig.add_many(3, needs="llm")
    assert (open_for(rig), rig.claim()) == (100, [])
    rig.complete(probe(rig))
    assert len(rig.claim()) == len(others) - 1
    rig.advance(DAY - 200)
    assert oversized.info().state == "pending"
    rig.advance(100)
    assert oversized.id in ids(rig.claim())


@on_real_redis
@pytest.mark.parametrize(
    ("first", "second", "held"), [(DAY, DAY, DAY), (DAY, 20, 20), (300, DAY, 300), (20, DAY, 100)]
)
def test_a_second_tasks_header_holds_all_for_the_shorter_of_the_two(rig, told, first, second, held):
    told(first)
    told(second, new_probe(rig))
    assert (state(rig), open_for(rig)) == ("open", held)


@on_real_redis
def test_a_task_cannot_confirm_its_own_header(rig, told):
    task = told(DAY)
    rig.advance(DAY + 1)
    told(DAY, rig.one(task))
    assert open_for(rig) == 100


@on_real_redis
@pytest.mark.parametrize("how", ["success", "reset", "a long probe"])
def test_a_header_is_forgotten_once_the_breaker_closes(rig, told, how):
    told(DAY)
    if how == "reset":
        rig.app.breaker("llm").reset()
    elif how == "success":
        rig.complete(new_probe(rig))
    else:
        claim = new_probe(rig)
        for _ in range(6):
            rig.advance(20)
            rig.beat(claim)
    assert state(rig) == "closed"
    told(DAY)
    assert open_for(rig) == 100


@on_real_redis
def test_an_attempt_that_was_already_running_waits_but_confirms_nothing(rig, told):
    tasks = rig.add_many(2, needs="llm")
    for claim in rig.claim():
        told(DAY, claim)
    assert open_for(rig) == 100
    rig.advance(101)
    assert (rig.claim(), [task.info().state for task in tasks]) == ([], ["pending"] * 2)


@on_real_redis
def test_a_reset_releases_a_task_that_only_the_breaker_held(rig, told):
    task = told(60)
    assert (open_for(rig), waits(task)) == (60, [("breaker", "llm")])
    rig.app.breaker("llm").reset()
    assert ids(rig.claim()) == [task.id]


@on_real_redis
def test_a_cancel_and_a_retry_end_a_tasks_own_wait(rig, told):
    task = told(DAY)
    rig.app.breaker("llm").reset()
    assert rig.claim() == []
    task.cancel()
    task.retry()
    assert ids(rig.claim()) == [task.id]


@on_real_redis
def test_one_header_does_not_hold_a_whole_tenant(rig, told):
    told(DAY, needs=["tenant:a"], inferred=1)
    other = rig.add(needs=["llm", "tenant:a"])
    assert (state(rig), state(rig, "tenant:a"), rig.claim()) == ("closed", "open", [])
    rig.advance(31)
    assert ids(rig.claim()) == [other.id]


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_handlers_own_retry_after_follows_the_same_rule(goes_on):
    app = rtq.App()

    @app.task(needs=["llm"])
    def ask(is_oversized):
        if is_oversized and goes_on:
            rtq.current().outage("llm", retry_after="1d")
        elif is_oversized:
            raise rtq.Outage("llm", retry_after="1d")

    with rtq.testing.Sandbox(app) as sandbox:
        oversized = ask.enqueue(True)
        sandbox.drain()
        small = ask.enqueue(False)
        sandbox.drain()
        assert outcomes(small) == []
        sandbox.advance(31)
        sandbox.drain()
        assert outcomes(small) == ["completed"]
        assert outcomes(oversized) == ["completed" if goes_on else "outage"]
