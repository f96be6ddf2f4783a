"""on_failure, expires and unique_until."""

import itertools
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

import rtq
from rtq._attempts.reports import failure_report
from rtq._core import units
from rtq._store import actions, fleet
from tests.support import audit, writes
from tests.support.rig import ids


def told(rig):
    """The ids of the failed tasks that `other` has been enqueued for."""
    return sorted(info.parents[0] for info in rig.app.list(name="other"))


def orphan(rig, task):
    rig.one(task)
    rig.advance(31)
    rig.reap()


FAILURES = {
    "failures_exhausted": ({"max_failures": 1}, lambda rig, task: rig.fail(rig.one(task))),
    "fatal": ({}, lambda rig, task: rig.kill(task)),
    "deferrals_exhausted": ({"max_deferrals": 0}, lambda rig, task: rig.defer(rig.one(task))),
    "budget_exceeded": ({"budget": 1}, lambda rig, task: rig.update(rig.one(task), "spend", "2")),
    "followups_exhausted": (
        {"max_followups": 0},
        lambda rig, task: rig.complete(rig.one(task), then=[rig.job.prepare()]),
    ),
    "failures_exhausted by a crash": (
        {"max_failures": 1},
        lambda rig, task: rig.end(rig.one(task), failure_report("crashed", "killed")),
    ),
    "failures_exhausted by a lost worker": ({"max_failures": 1}, orphan),
}


@pytest.mark.parametrize("reason", FAILURES)
def test_on_failure_is_enqueued_by_the_call_that_fails_the_task(rig, reason):
    options, fail = FAILURES[reason]
    task = rig.add(on_failure=rig.other, **options)
    fail(rig, task)
    assert task.info().reason == reason.split()[0]
    (handler,) = rig.app.list(name="other")
    assert (handler.state, handler.parents, handler.args) == ("ready", [task.id], [])


def test_on_failure_is_not_for_retries_completions_cancels_or_expiries(rig):
    retried = rig.add(on_failure=rig.other)
    rig.fail(rig.one(retried))
    rig.complete(rig.one(retried))
    rig.add(on_failure=rig.other).cancel()
    rig.add(on_failure=rig.other, expires=1)
    rig.advance(2)
    assert (rig.claim(), told(rig)) == ([], [])


def test_on_failure_is_enqueued_once_for_each_final_failure(rig):
    task = rig.add(on_failure=rig.other.using(priority=-1))
    claim = rig.one(task)
    for _ in range(2):  # The reply was lost.
        rig.fail(claim, fatal=1)
    assert told(rig) == [task.id]
    task.retry()
    rig.kill(task)
    assert told(rig) == [task.id] * 2


def test_each_task_of_a_wide_cascade_gets_its_own(rig):
    parent = rig.add()
    children = rig.add_many(300, after=parent, on_failure=rig.other)
    rig.kill(parent)
    rig.tidy()
    assert told(rig) == sorted(ids(children))


def test_on_failure_has_its_own_options_and_the_failed_tasks_run_tenant_and_headers(rig):
    alert = rig.other.using(queue="alerts", priority=9, needs={"mail": 2}, on_failure=rig.other)
    task = rig.add(on_failure=alert.using(max_failures=1), tenant="acme", headers={"a": "\t\n"})
    rig.kill(task)
    (info,) = rig.app.list(name="other")
    assert (info.queue, info.priority, info.weights) == ("alerts", 9, {"mail": 2})
    assert (info.run_id, info.tenant, info.headers) == (task.id, "acme", {"a": "\t\n"})
    run = rig.app.get_run(task.id)
    assert run.info().state == "running"
    rig.join(queues=["alerts"])
    rig.fail(rig.one(info))
    assert (run.info().state, run.info().counts["failed"]) == ("failed", 2)  # And no third.


def test_on_failure_cannot_become_an_endless_retry(rig):
    job = rig.job.using(on_failure=rig.other, max_followups=2)
    job.enqueue()
    for _ in range(3):
        rig.fail(rig.one(), fatal=1)
        ending = rig.complete(rig.one(), then=[job.prepare()])
    assert (ending, rig.claim()) == ("failed followups_exhausted", [])


def test_on_failure_may_be_a_name(rig):
    rig.app.task(lambda: None, name="alert", queue="alerts")
    rig.app.task(lambda: None, name="early", on_failure="late")
    rig.app.task(lambda: None, name="late", queue="alerts")
    rig.join()
    elsewhere = rtq.App("redis://unused")
    elsewhere._client.link = rig.link
    rig.kill(rig.add(on_failure="alert"))
    rig.kill(elsewhere.handler("job").using(on_failure="alert").enqueue())
    rig.kill(elsewhere.handler("early").enqueue())
    assert sorted(info.name for info in rig.app.list(queue="alerts")) == ["alert", "alert", "late"]
    with pytest.raises(rtq.InvalidInput, match=r"on_failure of job.*'alrt'.*did you mean 'alert'"):
        rig.add(on_failure="alrt")


def test_on_failure_may_name_a_later_handler_that_no_worker_has_published(rig):
    early = rig.app.task(lambda: None, name="early", on_failure="late")
    rig.app.task(lambda: None, name="late", queue="alerts", on_failure=early)
    task = early.enqueue()
    rig.join()
    rig.kill(task)
    assert [info.name for info in rig.app.list(queue="alerts")] == ["late"]


def test_on_failure_takes_a_handler_that_needs_no_arguments(real_rig):
    rig = real_rig
    needy = rig.app.task(lambda error: None, name="needy")
    rig.join()
    for handler in (needy, "needy", rig.app.command):
        with pytest.raises(rtq.InvalidInput, match=r"finds the failed task in ctx\.parents"):
            rig.add(on_failure=handler)
    del rig.app._registry.handlers["needy"]
    with pytest.raises(rtq.InvalidInput, match="but needy needs some"):
        rig.add(on_failure="needy")
    for wrong in (print, rig.other.prepare(), rig.other.using(id="one")):
        with pytest.raises(rtq.InvalidInput, match="on_failure"):
            rig.add(on_failure=wrong)
    assert not any(rig.app.counts().values())


def ending(task):
    return task.info().state, task.info().reason


def test_a_task_expires_wherever_it_waits_with_no_claim_to_find_it(rig):
    parent = rig.add(approval=True)
    late = units.from_ms(rig.now()) + timedelta(seconds=60)
    waiting = [
        rig.add(expires="1m", queue="unserved"),
        rig.add(expires=60, approval=True),
        rig.add(expires=late, after=parent),
        rig.add(expires=late.isoformat(), delay="1h"),
    ]
    child = rig.add(after=waiting[0])
    assert 50 < rig.exchange().next_in <= 60
    rig.advance(50)
    assert (rig.claim(), waiting[2].info().expires_at) == ([], late)
    assert waiting[0].info().state == "ready"
    rig.advance(11)
    rig.exchange()
    assert [*map(ending, waiting)] == [("cancelled", "expired")] * 4
    assert ending(child) == ("failed", "dependency_failed")
    assert rig.run(fleet.snapshot()).metrics["default", "expired"] == 3
    with pytest.raises(rtq.TaskCancelled, match="expired before it could start"):
        waiting[0].result(0)


def test_no_expired_task_starts_however_many_there_are(rig):
    stale = rig.add_many(300, expires=10, needs="api", tenant="acme")
    fresh = rig.add(expires="1h", needs="api", tenant="acme")
    rig.advance(11)
    assert rig.drain() == [fresh.id]
    assert rig.app.counts()["cancelled"] == len(stale)


def test_a_moment_that_has_passed_expires_at_once(rig):
    task = rig.add(expires=datetime(2001, 1, 1, tzinfo=UTC))
    assert (rig.claim(), ending(task)) == ([], ("cancelled", "expired"))


def test_a_task_that_has_started_never_expires(rig):
    task = rig.add(expires=10)
    rig.fail(rig.one(task))
    rig.advance(11)
    rig.tidy()
    assert rig.complete(rig.one(task)) == "completed"


def test_a_retry_runs_an_expired_task_but_a_revival_does_not(rig):
    parent = rig.add()
    child = rig.add(after=parent, expires=10)
    expired, cancelled = rig.add_many(2, expires=10, priority=-1)
    cancelled.cancel()
    rig.kill(parent)
    rig.advance(11)
    rig.tidy()
    for task in (parent, expired, cancelled):
        task.retry()
    assert rig.drain() == ids([parent, expired, cancelled])
    assert ending(child) == ("cancelled", "expired")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"expires": 0}, "longer than 0"),
        ({"expires": "soon"}, "seconds, a timedelta or text"),
        ({"expires": "2030-01-01T09:00"}, "naive"),
        ({"expires": "1h", "delay": "2h"}, "later than delay"),
        ({"expires": "2030-01-01", "not_before": "2030-01-02"}, "later than not_before"),
        ({"unique_until": "running"}, "'finished' or 'started'"),
    ],
)
def test_bad_options_are_refused(app, options, words):
    with pytest.raises(rtq.InvalidInput, match=words):
        app.task(print, **options)


def test_unique_until_started_frees_the_key_at_the_first_start(rig):
    sync = rig.job.using(unique="repo", unique_until="started")
    first = sync.enqueue()
    assert sync.enqueue() == first
    claim = rig.one(first)
    second = sync.enqueue()
    assert second != first
    rig.fail(claim, fatal=1)
    first.retry()
    assert sync.enqueue() == second  # Neither the first's end nor its retry touched the key.
    assert rig.drain() == ids([second, first])


class _NoClaim(Exception):
    pass


def _any_options(rig, random, known):
    choices = {
        "on_failure": [
            rig.other,
            rig.other.using(unique="alarm"),
            rig.other.using(expires=5, needs="llm"),
        ],
        "expires": [5, 40],
        "unique": ["a", "b"],
        "unique_until": ["started"],
        "max_failures": [1],
        "needs": ["llm"],
        "tenant": ["acme", "zenith"],
        "budget": [1],
        "max_followups": [1],
        "approval": [True],
        "headers": [{"trace": "1"}],
        "after": known[-4:],
        "on_parent_failure": ["run"],
    }
    likely = {"on_failure": 0.7, "approval": 0.1}
    return {
        name: random.choice(values)
        for name, values in choices.items()
        if values and random.random() < likely.get(name, 0.3)
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_these_options_stay_consistent_among_other_operations(rig, seed):
    random, claims, keys = Random(seed), [], itertools.count()
    rig.resource("llm", concurrency=2)
    rig.app.retention(completed=60, failed=60)
    rig.join()

    def known():
        return sorted(rig.app.list(), key=lambda info: info.id) or [
            rig.add(id=f"t{next(keys):03}").info()
        ]

    def call():
        return rig.job.using(
            id=f"t{next(keys):03}", **_any_options(rig, random, ids(known()))
        ).prepare()

    def some():
        return random.choice(known())

    def held():
        claims.extend(rig.claim(2))
        if not claims:
            raise _NoClaim
        return claims.pop(random.randrange(len(claims)))

    def spawn():
        claims.append(claim := held())
        rig.write(claim, writes.spawn(f"spawn-{next(keys)}", call()))

    def fail_and_lose_the_reply():
        ending = held(), failure_report("error", "boom", kind="ValueError", fatal=1)
        for _ in range(2):
            rig.exchange(ended=[ending])

    operations = [
        *[lambda: rig.app.enqueue_many([call()])] * 4,
        spawn,
        fail_and_lose_the_reply,
        lambda: rig.fail(held()),
        lambda: rig.complete(held(), then=[call()] if random.random() < 0.5 else []),
        lambda: rig.update(held(), "spend", "2"),
        lambda: rig.app.get(some().id).cancel(),
        lambda: rig.app.get(some().id).retry(),
        lambda: rig.app.get(some().id).approve(),
        lambda: rig.app.get_run(some().run_id or "none").cancel(),
        lambda: rig.app.get_run(some().run_id or "none").retry(),
        lambda: rig.run(actions.purge([some().id])),
        lambda: (rig.advance(random.choice([3, 31, 400])), rig.reap(), rig.tidy()),
    ]
    for step in range(120):
        with suppress(rtq.InvalidState, rtq.TaskNotFound, _NoClaim):
            random.choice(operations)()
        if step % 20 == 0:
            audit.assert_consistent(rig.link)
