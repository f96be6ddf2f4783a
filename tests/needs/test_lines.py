"""How steps wait for breakers and limits, one script at a time."""

import pytest

from rtq._attempts import writes
from rtq._attempts.reports import failure_report
from rtq._store import pauses, work
from tests.needs.steps import SUSPENDED, end, is_woken, running, start, start_write, suspended
from tests.support import audit
from tests.support import writes as support
from tests.support.rig import ids, waits


def task_of(rig, claim):
    return rig.app.get(claim.id.decode())


def test_a_step_holds_its_slot_only_while_it_runs(rig):
    rig.resource("llm", concurrency=1)
    first, second = running(rig, 2)
    assert (start(rig, first), start(rig, second)) == ("go", "short")
    (wait,) = task_of(rig, second).info().waiting_on
    assert (wait.kind, wait.subject, wait.text) == ("concurrency", "llm", "model")
    assert wait.tasks == ids([first])
    audit.assert_consistent(rig.link)
    assert not is_woken(rig, second)
    end(rig, first)
    assert is_woken(rig, second)
    assert start(rig, first, key="next") == "short"  # The room is kept for the one that waited.
    assert start(rig, second) == "go"


@pytest.mark.parametrize("how", ["error", "cancel", "reap", "lost record"])
def test_any_end_of_an_attempt_frees_its_steps_slots(rig, how):
    rig.resource("llm", concurrency=3)
    (holder,) = running(rig, 1)
    start(rig, holder, {"llm": 3})
    (waiter,) = suspended(rig, 1)
    if how == "error":
        rig.fail(holder, fatal=1)
    elif how == "cancel":
        task_of(rig, holder).cancel()
        assert not rig.claim()  # The step may still be running.
        rig.fail(holder)
    else:
        if how == "lost record":
            audit.ask(rig.link, "DEL", f"{rig.link.prefix}task:{holder.id.decode()}")
        rig.advance(31)
        rig.reap()
    claim = next(each for each in rig.claim() if ids([each]) == [waiter])
    assert start(rig, claim) == "go"


def test_a_line_is_woken_in_order_and_only_as_far_as_there_is_room(rig):
    rig.resource("llm", rate="2/min")
    for claim in running(rig, 2):
        assert start(rig, claim) == "go"
        rig.complete(claim)
    line, order = suspended(rig, 7), []
    assert waits(rig.app.get(line[3])) == [("rate", "llm")]
    while len(order) < 7:
        assert not rig.claim()
        rig.advance(60)
        woken = rig.claim()
        assert len(woken) == min(2, 7 - len(order))
        for claim in woken:
            assert start(rig, claim) == "go"
            rig.complete(claim)
        order += ids(woken)
    assert order == line
    assert {rig.app.get(id).info().deferrals for id in line} == {0}


def test_steps_and_tasks_stand_in_one_line_by_priority_and_arrival(rig):
    rig.resource("llm", concurrency=1)
    (holder,) = running(rig, 1, needs=["llm"])
    (early,) = suspended(rig, 1)
    task = rig.add(needs=["llm"])
    (late,) = suspended(rig, 1)
    (urgent,) = suspended(rig, 1, priority=5)
    order = []
    for _ in range(4):
        rig.complete(holder)
        (holder,) = rig.claim()
        assert start(rig, holder) == "go"
        order += ids([holder])
    assert order == [urgent, early, task.id, late]


def test_a_heavy_step_is_not_starved_by_light_ones(rig):
    rig.resource("gpu", concurrency=3)
    one, two, light = running(rig, 3)
    start(rig, one, "gpu"), start(rig, two, "gpu")
    (heavy,) = suspended(rig, 1, {"gpu": 3})
    assert start(rig, light, "gpu") != "go"
    end(rig, one), end(rig, two)
    assert not is_woken(rig, light)
    assert start(rig, rig.one(rig.app.get(heavy)), {"gpu": 3}) == "go"


def test_a_step_takes_all_its_needs_or_none(rig):
    rig.resource("llm", rate="1/min")
    rig.resource("repo:*", concurrency=1)
    holder, both, other = running(rig, 3)
    start(rig, holder, "repo:a")
    assert start(rig, both, "llm repo:a") == "short"
    assert start(rig, other, "llm repo:b") == "go"


def test_a_woken_step_goes_before_the_backlog_of_its_queue(rig):
    rig.resource("llm", concurrency=1)
    (holder,) = running(rig, 1)
    start(rig, holder)
    (waiter,) = suspended(rig, 1)
    rig.add_many(5)
    end(rig, holder)
    assert ids(rig.claim(1)) == [waiter]


def test_a_step_that_comes_late_keeps_its_place_and_gets_longer_next_time(rig):
    rig.resource("llm", concurrency=1)
    holder, eager, later = running(rig, 3)
    start(rig, holder)
    suspended(rig, 1)
    start(rig, eager), start(rig, later)
    end(rig, holder)
    rig.advance(1.1)
    assert is_woken(rig, eager)
    assert start(rig, eager) == "go"
    late = rig.one()
    assert start(rig, late) == "short"
    rig.end(late, SUSPENDED)
    end(rig, eager)
    rig.advance(1.1)
    assert not is_woken(rig, later)
    late = rig.one()
    rig.advance(9)  # Its replay is slow.
    assert not is_woken(rig, later)
    assert start(rig, late) == "go"


def test_no_room_is_kept_for_a_step_whose_queue_is_paused(rig):
    rig.resource("llm", concurrency=1)
    rig.join(queues=["default", "slow"])
    holder, other = running(rig, 2)
    start(rig, holder)
    suspended(rig, 3, queue="slow")
    rig.run(pauses.change("queue", "slow", True))
    start(rig, other)
    end(rig, holder)
    assert start(rig, other) == "go"


def test_a_wait_is_long_if_its_end_is_far_or_those_ahead_have_waited_long(rig):
    rig.resource("db", concurrency=1)
    rig.resource("llm", rate="1/min")
    holder, first, second = running(rig, 3)
    start(rig, holder, "db llm")
    assert start(rig, first, "llm", key="other") == "long"
    assert start(rig, first, "db") == "short"
    rig.advance(3)
    assert start(rig, second, "db") == "long"


@pytest.mark.parametrize("holder", ["task", "step"])
def test_a_slot_that_is_held_admits_the_steps_inside_but_the_rate_counts_them(rig, holder):
    rig.resource("llm", concurrency=1, rate="3/min")
    (claim,) = running(rig, 1, needs=["llm"] if holder == "task" else [])
    within = None if holder == "task" else "model"
    assert start(rig, claim) == "go"  # The claim's start stands for this one.
    rival = rig.add(needs=["llm"], priority=100)
    for key in "ab":
        assert start(rig, claim, key=key, within=within) == "go"
        end(rig, claim, key=key)
    assert start(rig, claim, key="c", within=within) == "long"
    rig.advance(60)
    rig.beat(claim)
    assert is_woken(rig, claim, "c")
    assert start(rig, claim, key="c", within=within) == "go"
    assert waits(rival) == [("concurrency", "llm")]


@pytest.mark.parametrize("weight", [1, 3, 5])
def test_a_task_that_needs_the_same_rate_does_not_spend_it_on_resuming(rig, weight):
    rig.resource("llm", rate="3/min")
    (claim,) = running(rig, 1, needs={"llm": 1})
    needs, done = {"llm": weight}, 0
    while start(rig, claim, needs, key=f"s{done}") == "go":
        end(rig, claim, key=f"s{done}")
        done += 1
    rig.end(claim, SUSPENDED)
    while not (claims := rig.claim()):
        rig.advance(62)
    assert start(rig, claims[0], needs, key=f"s{done}") == "go"


def test_an_inner_step_does_not_wait_behind_one_that_waits_for_its_outer_step(rig):
    rig.resource("browser", concurrency=1)
    rig.resource("llm", concurrency=1)
    outer, other, both = running(rig, 3)
    start(rig, outer, "browser", key="outer"), start(rig, other)
    assert start(rig, both, "browser llm") == "short"
    end(rig, other)
    assert start(rig, outer, within="outer") == "go"


def test_a_task_is_woken_by_whichever_of_its_branches_can_go_on(rig):
    rig.resource("llm", rate="1/min")
    rig.app.breaker("crm").open("1h")
    (claim,) = running(rig, 1)
    start(rig, claim, key="first"), end(rig, claim, key="first")
    start(rig, claim, "crm", key="tool"), start(rig, claim)
    support.send(rig, claim, support.receive("hook", "go"))
    rig.end(claim, SUSPENDED)
    task = task_of(rig, claim)
    assert waits(task) == [("breaker", "crm"), ("rate", "llm"), ("signal", "go")]
    rig.advance(60)
    claim = rig.one(task)
    assert (start(rig, claim, "crm", key="tool"), start(rig, claim)) == ("long", "go")


def test_a_cancel_or_another_path_takes_a_step_out_of_line(rig):
    rig.app.breaker("llm").open("1h")
    (cancelled,) = suspended(rig, 1)
    rig.app.get(cancelled).cancel()
    raced, edited = running(rig, 2)
    start(rig, raced), end(rig, raced, "cancelled")
    start(rig, edited)
    support.suspend(rig, edited, support.receive("hook", "go"))
    task_of(rig, edited).send("go")
    support.suspend(rig, rig.one(), support.receive("other", "never"))
    assert not audit.keys(rig.link, "lane*") | audit.keys(rig.link, "waiting_steps:*")


def test_one_step_probes_a_breaker_and_its_success_frees_the_rest(rig):
    rig.resource("llm", threshold=2)
    for claim in running(rig, 2):
        start(rig, claim), end(rig, claim, "outage", resources="llm")
        rig.complete(claim)
    assert rig.app.breaker("llm").state == "open"
    line = suspended(rig, 4)
    rig.advance(30.1)
    (probe,) = rig.claim()
    assert start(rig, probe) == "go"
    assert start(rig, probe, key="inner", within="model") == "go"
    assert start(rig, probe, key="sibling") != "go"
    rig.advance(2)
    assert not rig.claim()
    end(rig, probe)
    assert rig.app.breaker("llm").state == "closed"
    assert ids([probe, *rig.claim()]) == line


def test_a_probe_that_dies_or_runs_long_is_handled_as_an_attempts_is(rig):
    rig.app.breaker("llm").open("1s")
    suspended(rig, 2)
    rig.advance(1.1)
    start(rig, dying := rig.one())
    rig.fail(dying, fatal=1)
    start(rig, slow := rig.one())
    for state in "probing", "closed":
        rig.advance(16)
        rig.beat(slow)
        assert rig.app.breaker("llm").state == state


def test_a_task_that_is_the_probe_admits_its_steps(rig):
    rig.app.breaker("llm").open("1s")
    rig.add(needs=["llm"])
    rig.advance(1.1)
    claim = rig.one()
    assert start(rig, claim) == "go"
    end(rig, claim)
    assert rig.app.breaker("llm").state == "closed"


def test_a_timeout_counts_against_the_needs_of_the_step_that_was_running(rig):
    rig.resource("llm", threshold=1)
    rig.resource("crm", threshold=1)
    (claim,) = running(rig, 1, needs=["llm"])
    start(rig, claim, "crm")
    rig.end(claim, failure_report("timeout", "late", kind="timeout"))
    assert (rig.app.breaker("crm").state, rig.app.breaker("llm").state) == ("open", "closed")


def test_used_corrects_the_weight_of_the_step_around_it(rig):
    rig.resource("tokens", rate="1000/min")
    first, second = running(rig, 2)
    start(rig, first, {"tokens": 900})
    assert start(rig, second, {"tokens": 500}) == "long"
    rig.write(first, writes.CorrectUsage("tokens", 400, "model"))
    assert is_woken(rig, second)


def test_a_repeated_start_takes_nothing_more(rig):
    rig.resource("llm", rate="2/min")
    (claim,) = running(rig, 1)
    batch = support.batch(rig, claim, start_write("a", "llm"))
    assert all("go" in rig.run(work.update(batch))[0] for _ in range(3))
    assert start(rig, claim) == "go"
