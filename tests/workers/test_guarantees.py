"""The four guarantees, with real worker processes."""

import pytest

from tests.support.processes import freeze, is_running, state_of, thaw
from tests.support.waiting import finished, in_state, outcomes, until


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["bad", "abad"])
@pytest.mark.parametrize(("how", "outcome"), [("raise", "error"), ("sigkill", "crashed")])
def test_a_handler_that_always_fails_starts_exactly_three_times(fleet, handler, how, outcome):
    task = fleet.task(handler, how)
    assert fleet.worker("--burst").wait(60) == 0
    assert (len(fleet.ledger()), outcomes(task)) == (3, [outcome] * 3)
    assert task.info().reason == "failures_exhausted"


@pytest.mark.slow
def test_an_outage_wastes_few_calls_loses_no_task_and_holds_nobody_else_up(fleet):
    fleet.worker("--concurrency", 10)
    fleet.flag("down")
    tasks = fleet.tasks(100, "call_llm", backoff=1)
    until(lambda: fleet.app.breaker("llm").state != "closed")
    cooldowns, began = set(), fleet.snapshot().now

    def has_probed_three_times():
        assert fleet.task("echo", "flowing", delay=0.3).result(30) == "flowing"
        cooldowns.update(each.open_until for each in fleet.snapshot().breakers if each.open_until)
        return len(cooldowns) > 3

    until(has_probed_three_times, 60)
    seconds = (fleet.snapshot().now - began).total_seconds()
    fleet.flag("down", up=False)
    assert {finished(task).state for task in tasks} == {"completed"}
    print("wasted calls:", len(fleet.ledger("wasted")))
    # Five calls open the breaker, nine more may be in flight, and a cooldown is a second at least.
    assert 5 <= len(fleet.ledger("wasted")) <= 5 + 9 + seconds + 1


@pytest.mark.slow
def test_a_killed_workers_task_reruns_when_its_lease_lapses(fleet):
    victim = fleet.worker("--heartbeat-ttl", 2)
    task = fleet.task("spawn_and_hang")
    runner = fleet.started(task)
    subprocess = int(fleet.ledger("spawned")[0][-1])
    # Neither this worker's own lease nor a routine sweep comes due during the test.
    idle = "import rtq._worker.worker as w, rtq._cli; w._UPKEEP_SECONDS = 600; rtq._cli.main()"
    fleet.worker("--heartbeat-ttl", 600, python=("-c", idle))
    fleet.flag("go")
    victim.kill()
    victim.wait()
    killed_at = fleet.snapshot().now
    until(lambda: not is_running(runner) and not is_running(subprocess))
    first, second = finished(task).attempts
    assert (first.outcome, second.outcome) == ("orphaned", "completed")
    assert second.started_at > killed_at


@pytest.mark.slow
def test_a_frozen_worker_is_stopped_when_it_wakes_and_all_its_writes_are_refused(fleet):
    old = fleet.worker("--heartbeat-ttl", 1)
    task = fleet.task("write_when", "go")
    pid = fleet.started(task)
    freeze(old)
    fleet.worker()
    assert task.result(30) == 2
    fleet.flag("go")
    thaw(old)
    old.says("was refused")
    info = task.info()
    assert (info.result, info.checkpoint, info.spent) == (2, 2, 2)
    assert (len(fleet.ledger("wrote")), list(fleet.app.list(name="echo"))) == (1, [])
    until(lambda: state_of(pid) is None)


def test_a_worker_that_reclaims_its_own_orphan_stops_the_old_attempt_first(fleet):
    worker = fleet.worker("--heartbeat-ttl", 1)
    task = fleet.task("hold")
    first = fleet.started(task)
    freeze(worker)
    fleet.start("monitor")
    in_state(task, "ready")
    thaw(worker)
    fleet.started(task, 2)
    assert not is_running(first)


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["hog_the_gil", "block_the_loop"])
def test_a_handler_that_blocks_for_three_ttls_is_not_reaped(fleet, handler):
    fleet.worker("--heartbeat-ttl", 2)
    neighbour = fleet.task("ahold")
    fleet.started(neighbour)
    task = fleet.task(handler, 6)
    task.result(30)
    fleet.flag("go")
    neighbour.result(30)
    assert outcomes(task) == outcomes(neighbour) == ["completed"]


@pytest.mark.slow
@pytest.mark.parametrize(("bad", "good"), [("bad", "echo"), ("abad", "ahold")])
def test_a_task_that_kills_its_process_takes_no_good_task_with_it(fleet, bad, good):
    others = fleet.tasks(10, good, "go")
    killer = fleet.task(bad, "sigkill")
    others += fleet.tasks(10, good, "go")
    fleet.worker("--concurrency", 12 if good == "ahold" else 4)
    until(lambda: any(outcomes(killer)))
    fleet.flag("go")
    assert finished(killer, 60).reason == "failures_exhausted"
    assert {(finished(t).state, t.info().failures) for t in others} == {("completed", 0)}
    assert outcomes(killer) == ["interrupted"] * (bad == "abad") + ["crashed"] * 3


@pytest.mark.slow
def test_a_task_for_a_new_handler_waits_uncharged_for_a_worker_that_has_it(fleet):
    fleet.worker("--allow-commands", app=None)
    task = fleet.task("echo", "new")
    fleet.app.command.enqueue(["true"]).result(30)
    info = task.info()
    assert (info.state, info.attempts, info.waiting_on[0].kind) == ("ready", [], "no_worker")
    fleet.worker()
    assert task.result(30) == "new"


@pytest.mark.slow
def test_starting_workers_leaves_a_breaker_alone_and_a_killed_prober_is_followed(fleet):
    fleet.app.breaker("slow-llm").open(600)
    before = fleet.snapshot().breakers[0]
    tasks = fleet.tasks(4, "hold", needs="slow-llm")
    workers = [fleet.worker("--heartbeat-ttl", 2) for _ in range(2)]
    after = fleet.snapshot().breakers[0]
    assert after.opened_at == before.opened_at
    assert (after.open_until - after.opened_at).total_seconds() == pytest.approx(600, abs=30)
    fleet.app.breaker("slow-llm").open(0.01)
    probe = fleet.app.get(until(lambda: fleet.snapshot().breakers[0].probe))
    prober = probe.info().attempts[0].worker
    next(worker for worker in workers if f"-{worker.pid}-" in prober).kill()
    until(lambda: sum(len(task.info().attempts) for task in tasks) >= 2)
    fleet.flag("go")
    first, second, *_ = sorted(
        (a for t in tasks for a in finished(t).attempts), key=lambda a: a.started_at
    )
    assert (first.outcome, first.ended_at <= second.started_at) == ("orphaned", True)


@pytest.mark.slow
def test_a_long_probe_lets_the_others_go_after_one_cooldown(fleet):
    fleet.worker()
    fleet.app.breaker("llm").open(0.5)
    fleet.tasks(3, "ahold", needs="llm")
    until(lambda: len(fleet.ledger()) == 3)
    assert (fleet.app.breaker("llm").state, fleet.ledger("end")) == ("closed", [])
