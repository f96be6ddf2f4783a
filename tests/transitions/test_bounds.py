import pytest

import rtq
from rtq._attempts.reports import failure_report
from rtq._connections.ops import Script
from rtq._store import work
from tests.support.rig import ids, waits
from tests.support.waiting import outcomes


@pytest.mark.parametrize("outcome", ["error", "timeout", "stalled", "crashed"])
def test_the_third_failure_is_final(rig, outcome):
    task = rig.add()
    states = [rig.end(rig.one(), failure_report(outcome, "it broke", "trace")) for _ in range(3)]
    assert states == ["ready", "ready", "failed failures_exhausted"]
    assert (rig.claim(), outcomes(task)) == ([], [outcome] * 3)
    assert task.info().attempts[0].traceback == "trace"
    with pytest.raises(rtq.TaskFailed, match="failures_exhausted: it broke"):
        task.result()


def test_a_lost_heartbeat_is_a_failure_even_with_no_start(rig):
    task = rig.add()
    for _ in range(3):
        rig.one()
        assert rig.reap() == []
        rig.advance(31)
        assert rig.reap() == [task.id]
    assert (task.info().reason, outcomes(task)) == ("failures_exhausted", ["orphaned"] * 3)
    assert len(rig.events("task_orphaned")) == 3


def test_a_heartbeat_keeps_an_attempt_from_the_reaper(rig):
    rig.add()
    claim = rig.one()
    for _ in range(3):
        rig.advance(20)
        assert (rig.beat(claim).must_stop, rig.reap()) == ([], [])


def test_a_reaper_that_has_just_regained_redis_waits_one_lease(rig):
    task = rig.add()
    rig.one()
    rig.advance(300)
    assert rig.reap(steady_for=29) == []
    assert rig.reap(steady_for=30) == [task.id]


def test_a_reap_that_sat_out_a_stall_takes_nothing(rig):

    rig.add()
    rig.one()
    sent_at = rig.now()
    rig.advance(300)
    assert rig.run(work.reap(sent_at, 1e9)).orphans == []


def test_fatal_fails_at_once(rig):
    assert rig.kill(rig.add()) == "failed fatal"


def test_backoff_doubles_with_jitter_up_to_its_cap(rig):
    task = rig.add(backoff=100, max_backoff=450, max_failures=6)
    for low, high in [(100, 125), (200, 250), (400, 450), (450, 450)]:
        rig.fail(rig.one())
        info = task.info()
        (wait,) = info.waiting_on
        assert wait.kind == "backoff"
        assert low <= (wait.until - info.attempts[-1].ended_at).total_seconds() <= high
        rig.advance(high)


def test_a_long_backoff_lifts_the_default_cap(rig):
    task = rig.add(backoff="1h")
    rig.fail(rig.one())
    info = task.info()
    assert (info.waiting_on[0].until - info.attempts[0].ended_at).total_seconds() == 3600


def test_one_more_deferral_than_the_maximum_fails_the_task(rig):
    task = rig.add(max_deferrals=2)
    assert rig.defer(rig.one(), delay_ms=60_000) == "pending"
    assert waits(task) == [("deferral", None)]
    rig.advance(60)
    assert rig.end(rig.one(), failure_report("interrupted", "shutdown")) == "ready"
    assert rig.outage(rig.one()) == "failed deferrals_exhausted"
    assert (task.info().failures, task.info().deferrals) == (0, 3)


@pytest.mark.parametrize("outcome", ["error", "outage", "deferred", "interrupted", "nonsense"])
def test_a_task_can_be_held_to_one_start(rig, outcome):
    rig.add(max_failures=1, max_deferrals=0)
    assert rig.end(rig.one(), failure_report(outcome, "")).startswith("failed")
    assert rig.claim() == []


def test_retry_grants_one_new_allowance_and_the_history_shows_it(rig):
    task = rig.add(max_failures=2)
    for _ in range(2):
        rig.fail(rig.one())
    task.retry(note="try again")
    with pytest.raises(rtq.InvalidState, match="is ready"):
        task.retry()
    assert [rig.fail(rig.one()) for _ in range(2)] == ["ready", "failed failures_exhausted"]
    (action,) = task.info().actions
    assert (action.kind, action.note, action.after_attempt) == ("retry", "try again", 2)
    assert [attempt.number for attempt in task.info().attempts] == [1, 2, 3, 4]


def test_a_repeated_retry_request_grants_nothing(rig):

    def retry():
        return (yield Script("act", ["same-request", "retry", "", "", task.id]))

    task = rig.add()
    for _ in range(2):
        if task.info().state == "ready":
            rig.kill(task)
        rig.run(retry())
        for claim in rig.claim():
            rig.fail(claim, fatal=1)
    assert len(task.info().attempts) == 2


@pytest.mark.parametrize("options", [{}, {"delay": 60}, {"approval": True}])
def test_a_waiting_task_can_be_cancelled_and_retried(rig, options):
    task = rig.add(**options)
    state = task.info().state
    assert task.cancel()
    assert rig.claim() == []
    with pytest.raises(rtq.TaskCancelled):
        task.result()
    task.retry()
    assert task.info().state == state


def test_cancelling_a_completed_task_changes_nothing(rig):
    task = rig.add()
    rig.complete(rig.one(), 7)
    assert (task.cancel(), task.result()) == (False, 7)


def test_a_cancelled_attempt_keeps_its_slots_and_a_retry_does_not_overlap_it(rig):
    rig.resource("db", concurrency=1)
    task, other = rig.add_many(2, needs="db")
    claim = rig.one(task)
    task.cancel()
    assert (task.info().state, outcomes(task)) == ("cancelled", ["cancelled"])
    assert ids(rig.app.list(state="cancelled")) == [task.id]
    assert rig.beat(claim).must_stop == [0]
    task.retry()
    assert (rig.claim(), waits(task)) == ([], [("stopping", "w")])
    assert rig.complete(claim, "too late") == "ready"
    assert rig.drain() == [other.id, task.id]
    assert (outcomes(task), task.info().failures) == (["cancelled", "completed"], 0)


def test_every_call_on_an_unknown_task_raises(rig):
    task = rig.app.get("nobody")
    for call in (task.info, task.result, task.cancel, task.retry, task.approve):
        with pytest.raises(rtq.TaskNotFound, match="nobody"):
            call()
