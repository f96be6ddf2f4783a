"""The cases of the guide do the same `before`, on Celery, and `after`, on rtq."""

import os
import signal
from functools import partial

import pytest
from celery import chord
from celery.exceptions import TaskRevokedError, WorkerLostError

import rtq
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def ended(result):
    """Wait for a task of either side, and say whether it succeeded."""
    if isinstance(result, rtq.Task):
        return until(lambda: (info := result.info()).finished_at and info).state == "completed"
    result.get(30, propagate=False)
    return result.successful()


@pytest.fixture
def both(before, after):
    """Enqueues one call on each side, waits, and returns whether both succeeded or both failed."""

    def run(name, *args, **kwargs):
        old = getattr(before.code, name).delay(*args, **kwargs)
        new = getattr(after.code, name).enqueue(*args, **kwargs)
        assert ended(old) == ended(new)
        return ended(new)

    return run


@pytest.fixture
def noted(before, after):
    """Checks that each side's ledger comes to have exactly so many such lines."""

    def check(beginning, times):
        for side in before, after:
            side.notes(beginning, times)
            assert len(side.lines(beginning)) == times

    return check


def test_five_retries_are_six_runs_and_one_exhausted_branch(both, noted):
    for order, runs, succeeds in ("down", 6, True), ("flaky", 3, True), ("invalid", 1, False):
        assert both("charge", order) is succeeds
        noted(f"payment {order}", runs)
        noted(f"unpaid {order}", order == "down")


def test_a_computed_countdown_counts_alike_and_ends_with_the_error(before, after, noted):
    old, new = before.code.renew.delay("renew/down"), after.code.renew.enqueue("renew/down")
    with pytest.raises(ConnectionError, match="down"):
        old.get(30)
    with pytest.raises(rtq.TaskFailed, match="ConnectionError: down"):
        new.result(30)
    noted("payment renew/down", 6)
    noted("unpaid renew/down", 1)
    for side in before, after:
        assert side.lines("pause after") == [f"pause after {n}" for n in range(6)]


def test_a_chain_passes_its_result_on_and_a_failure_is_heard_of_once(before, after, noted):
    old, new = (side.code.mirror("news", "blog") for side in (before, after))
    assert old.get(30) == new.result(30) == "text of news on blog"
    old, new = (side.code.mirror("mirror/invalid", "blog") for side in (before, after))
    assert [ended(old), ended(new)] == [False, False]
    noted("fetch failed", 1)
    heard = partial(after.code.app.list, name="log_failure", state="completed")
    until(lambda: any(each.origin == new.id for each in heard()))
    noted("publish failed", 0)
    noted("upload blog", 1)


def test_max_deferrals_bounds_a_poll_as_max_retries_does(both, noted):
    assert not both("poll")
    noted("poll job", 6)


def test_only_the_named_errors_are_retried_and_a_failure_is_heard_of_once(both, noted):
    for feed, runs, failed in ("down", 4, 1), ("invalid", 1, 2):
        assert not both("refresh", feed)
        noted(f"download {feed}", runs)
        noted("refresh failed", failed)


def test_a_soft_limit_cleans_up_once(both, noted):
    assert not both("export", "acme")
    noted("write acme", 1)
    noted("delete acme", 1)
    noted("export failed", 1)


def test_only_celery_lets_a_handler_swallow_its_time_limit(before, after):
    old, new = before.code.swallow.delay(), after.code.swallow.enqueue()
    assert old.get(30) == after.code.swallow_in_a_step.enqueue().result(30) == "carried on"
    assert not ended(new)
    assert (new.info().attempts[0].outcome, after.lines("caught")) == ("timeout", [])


def test_a_chord_has_the_same_result_and_does_not_run_after_a_failure(before, after, noted):
    for texts, counts in (["a b c", "d", "e f"], [3, 1, 2]), ([], []):
        old, new = before.code.count_all(texts), after.code.count_all(texts)
        assert old.get(30) == new.result(30) == {"each": counts, "total": sum(counts)}
    assert not ended(before.code.count_all(["a", None]))
    with pytest.raises(rtq.TaskFailed, match="dependency_failed"):
        after.code.count_all(["a", None]).result(30)
    noted("count_words started", 5)
    noted("summarise started", 2)


def test_a_chords_results_are_in_order_even_if_its_members_end_in_another(before, after):
    names = ["slow", "quick"]
    old = chord([before.code.gated.s(name) for name in names])(before.code.collect.s())
    members = [after.code.gated.enqueue(name) for name in names]
    new = after.code.collect.using(after=members).enqueue()
    for side in before, after:
        side.flag("quick")
        side.notes("gated returned")
        side.flag("slow")
    assert old.get(30) == new.result(30) == names


def test_a_task_enqueues_itself_with_the_same_arguments(both, noted):
    assert both("send_backlog", "acme", size=7)
    noted("send_backlog returned", 3)
    noted("batch acme 7", 3)


def test_each_row_of_a_table_gets_its_ticks(before, after):
    after.code.load_schedules()
    for side in before, after:
        side.notes("report acme", 2)
        side.notes("report bolt", 2)
    assert all(after.code.app.schedules.delete(f"report:{name}") for name in ("acme", "bolt"))


def test_an_ignored_result_is_not_stored_but_rtq_keeps_a_failure(
    before, after, noted, redis_server
):
    old = [before.code.record_view.delay(page) for page in ("home", "invalid")]
    done, failed = (after.code.record_view.enqueue(page) for page in ("home", "invalid"))
    noted("record_view returned: int", 1)
    noted("record_view failed", 1)
    assert [redis_server.client.keys(f"*{each.id}*") for each in old] == [[], []]
    assert (done.result(30), failed.info().state) == (None, "failed")
    with pytest.raises(rtq.TaskNotFound):
        done.info()


def test_the_middleware_also_sees_an_async_handlers_call_and_result(after):
    task = after.code.double.enqueue(number="21")
    assert task.result(30) == 42
    assert after.lines("double") == [f"double started: {task.id}", "double returned: int"]


def test_two_modules_each_have_their_own_send(before, after, noted):
    before.code.billing.send.delay("ann"), before.code.newsletter.send.delay("bob")
    after.code.billing.send.enqueue("ann"), after.code.newsletter.send.enqueue("bob")
    for line in "invoice ann", "news bob", "billing.send returned", "newsletter.send returned":
        noted(line, 1)


def test_the_guides_tests_pass_with_no_worker(before, after, monkeypatch, rtq_sandbox):
    runs = [side.lines("count_words") for side in (before, after)]
    before.code.test_counting(monkeypatch)
    after.code.test_counting(rtq_sandbox)
    assert [side.lines("count_words") for side in (before, after)] == runs


def test_a_crash_is_retried_by_rtq_but_not_by_acks_late(before, after, noted):
    old, new = before.code.crash.delay(), after.code.crash.enqueue()
    with pytest.raises(WorkerLostError):
        old.get(30)
    assert not ended(new)
    assert [len(side.lines("crash now")) for side in (before, after)] == [1, 3]
    noted("crash failed", 1)


def test_a_cancel_stops_a_running_task_and_a_revoke_does_not(before, after, noted):
    old, new = before.code.gated.delay("unwanted"), after.code.gated.enqueue("unwanted")
    noted("waiting unwanted", 1)
    assert before.code.app.control.revoke(
        old.id, destination=["celery@main"], reply=True, timeout=30
    )
    new.cancel()
    until(lambda: new.info().attempts[0].outcome == "cancelled")
    before.flag("unwanted")
    before.notes("passed unwanted")
    assert after.lines("passed unwanted") == []


def test_an_expired_task_never_starts(before, after, noted):
    past = "2020-01-01T00:00:00+00:00"
    with pytest.raises(TaskRevokedError):
        before.code.gated.apply_async(["late"], expires=past).get(30)
    with pytest.raises(rtq.TaskCancelled):
        after.code.gated.using(expires=past).enqueue("late").result(30)
    noted("waiting late", 0)


def test_priorities_run_the_other_way_and_a_deploy_restarts_a_long_task(before, after, noted):
    """One test, since both need workers that start after the enqueues."""
    for name, priority in ("five", 5), ("nine", 9), ("zero", 0):
        before.code.gated.apply_async([name], priority=priority, queue="long")
        after.code.gated.using(priority=priority, queue="long").enqueue(name)

    def new_worker():
        return after.worker("-c1", "--queue=long", "--grace=0.1", app="project:app")

    old, new = before.worker("-c1", "--queues=long", "--hostname=long"), new_worker()
    before.notes("waiting zero")
    after.notes("waiting nine")
    assert before.lines("waiting nine") == after.lines("waiting zero") == []

    os.kill(old.pid, signal.SIGTERM)
    old.says("Warm shutdown")
    assert new.stop() == 0
    assert old.poll() is None
    for name in "zero", "five", "nine":
        before.flag(name)
        after.flag(name)
    assert old.wait(30) == 0
    assert before.lines(("waiting zero", "passed zero")) == ["waiting zero", "passed zero"]

    new_worker()
    after.notes("passed nine")
    assert len(after.lines("waiting nine")) == 2
