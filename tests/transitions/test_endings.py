"""Attempts that end at a safe point, and what a task's history and events say afterwards."""

import base64

import pytest

import rtq
from rtq._attempts.reports import Report, failure_report
from rtq._calls import calls
from rtq._codec import values
from rtq._store import enqueue, signals
from tests.support import audit, writes


def finishes_steps(rig, *tasks):
    return ["finishes_steps" in audit.fields(rig.link, f"task:{task.id}") for task in tasks]


def chain(rig, depth, **options):
    """Running tasks, each of which has spawned the next, and their claims."""
    tasks, claims = [rig.add(**options)], [rig.one()]
    for _ in range(depth):
        tasks += writes.spawn_all(rig, claims[-1], [rig.job.prepare()])
        claims.append(rig.one())
    return tasks, claims


def test_an_uncharged_interruption_uses_up_nothing(rig):
    task = rig.add(max_deferrals=0)
    for n in range(3):
        claim = rig.one()
        writes.send(rig, claim, *[writes.step("a")][:n])
        assert rig.end(claim, failure_report("interrupted", "SIGTERM", uncharged=1)) == "ready"
    assert not audit.fields(rig.link, f"task:{task.id}").keys() & {"deferrals", "free_restarts"}


@pytest.mark.parametrize("outcome", ["completed", "error", "suspended", "held"])
@pytest.mark.parametrize("stored", [None, 9])
def test_no_outcome_counts_if_redis_has_lost_a_write(rig, outcome, stored):
    task = rig.add(max_failures=1, max_deferrals=0)
    claim = rig.one()
    if stored:
        rig.update(claim, "checkpoint", b"\x01", stored)
    report = Report(
        outcome, values.encode("result", 1), "last_update 10", [calls.to_plain(rig.job.prepare())]
    )
    report = rig.run(enqueue.stage(task.id, claim.token, report))
    assert rig.end(claim, report) == "ready"
    info = task.info()
    assert (info.result, info.failures, info.deferrals) == (None, 0, 0)
    assert info.attempts[0].outcome == "interrupted"
    assert "Redis lost some of its writes" in info.attempts[0].error
    assert rig.drain() == [task.id]


@pytest.mark.parametrize("stored", [9, 10])
def test_an_ending_counts_if_redis_has_every_acknowledged_write(rig, stored):
    rig.add()
    claim = rig.one()
    rig.update(claim, "checkpoint", b"\x01", stored)
    assert rig.end(claim, Report("completed", b"", "last_update 9")) == "completed"


def test_a_task_that_needs_from_step_comes_back_in_no_other_way(rig):
    (task, subtask), (claim, sub_claim) = chain(rig, 1)
    rig.fail(sub_claim, fatal=1)
    writes.send(rig, claim, writes.step("refund"))
    assert rig.fail(claim, fatal=1, needs_from_step=1, subtask=subtask.id) == "failed fatal"
    assert task.info().needs_from_step
    with pytest.raises(rtq.InvalidState, match=f"rtq retry {task.id} --from-step"):
        task.retry()
    with pytest.raises(rtq.InvalidState, match=f"only in part: task {task.id} .* --from-step"):
        rig.app.get_run(task.id).retry()
    assert (task.info().state, subtask.info().state) == ("failed", "ready")
    task.retry(from_step="refund")
    assert (task.info().state, task.info().needs_from_step) == ("ready", False)
    rig.kill(subtask)
    rig.app.get_run(task.id).retry()


def test_the_retry_of_a_lone_tasks_run_is_refused_if_it_needs_from_step(rig):
    task = rig.add()
    rig.fail(rig.one(), fatal=1, needs_from_step=1)
    with pytest.raises(rtq.InvalidState, match="--from-step"):
        rig.app.get_run(task.id).retry()


def test_a_failure_lets_steps_finish_at_every_level_below_it(rig):
    tasks, claims = chain(rig, 3)
    writes.suspend(rig, claims[1], writes.receive("r", "go"))
    rig.fail(claims[0], fatal=1)
    assert finishes_steps(rig, *tasks) == [False, False, True, True]
    rig.complete(claims[2])
    assert finishes_steps(rig, *tasks) == [False, False, False, True]


@pytest.mark.parametrize("whole_run", [False, True])
def test_a_persons_cancel_lets_no_step_finish(rig, whole_run):
    tasks, _ = chain(rig, 2)
    (rig.app.get_run(tasks[0].id) if whole_run else tasks[0]).cancel()
    assert [task.info().state for task in tasks] == ["cancelled"] * 3
    assert finishes_steps(rig, *tasks) == [False] * 3


@pytest.mark.parametrize(
    ("then", "left"),
    [
        (lambda app, tasks: None, [True, True]),
        (lambda app, tasks: tasks[0].retry(budget=5), [True, True]),
        (lambda app, tasks: tasks[0].retry(budget=5, from_step="a"), [False, True]),
        (lambda app, tasks: tasks[0].cancel(), [False, True]),
        (lambda app, tasks: tasks[1].cancel(), [True, False]),
        (lambda app, tasks: app.get_run(tasks[0].id).cancel(), [False, False]),
        (lambda app, tasks: [tasks[0].retry(budget=5), tasks[0].cancel()], [False, False]),
    ],
)
def test_steps_finish_after_a_budget_until_a_person_stops_them(rig, then, left):
    tasks, claims = chain(rig, 1, budget=1)
    writes.send(rig, claims[0], writes.step("a"))
    rig.update(claims[0], "spend", "2")
    then(rig.app, tasks)
    assert finishes_steps(rig, *tasks) == left


def test_failures_stay_in_a_full_history(real_rig):
    rig = real_rig
    task = rig.add(max_failures=1000)
    stop = failure_report("interrupted", "SIGTERM", uncharged=1)
    for number in range(1, 261):
        claim = rig.one()
        rig.fail(claim) if number in (1, 2, 30, 220) else rig.end(claim, stop)
    assert [a.number for a in task.info().attempts] == [1, 2, 30, *range(64, 261)]
    for _ in range(205):
        rig.fail(rig.one())
    for _ in range(3):
        rig.end(rig.one(), stop)
    assert [a.number for a in task.info().attempts] == [*range(267, 466), 468]


def test_a_task_that_completes_with_unread_signals_makes_an_event(rig):
    tidy, untidy, failed = tasks = rig.add_many(3)
    claims = rig.claim()
    for task, claim in zip(tasks, claims, strict=True):
        task.send("go", "read")
        writes.send(rig, claim, writes.receive("r", "go"))
    sent = [("go", 1), ("stop", {"secret": 2}), ("go", None)]
    for name, value in sent:
        untidy.send(name, value)
    failed.send("go")
    rig.complete(claims[0])
    rig.complete(claims[1])
    rig.fail(claims[2], fatal=1)
    (event,) = rig.events("signals_unread")
    assert event.subject == untidy.id
    assert event.details == {"count": "3", "queue": "default", "name": "job"}
    assert rig.events("task_failed")[0].details["unread_signals"] == "1"
    assert [task.info().unread_signals for task in tasks] == [0, 3, 1]
    assert [each[:2] for each in rig.run(signals.unread(untidy.id))] == sent
    assert rig.run(signals.unread(tidy.id)) == []
    with pytest.raises(rtq.TaskNotFound):
        rig.run(signals.unread("nobody"))


def test_the_oldest_unread_signals_are_read_from_among_many(real_rig):
    task = real_rig.add()
    for n in range(700):
        task.send(f"name{n % 7}", n)
    assert [each.value for each in real_rig.run(signals.unread(task.id, 10))] == [*range(10)]


def test_a_question_shows_what_it_is_about(rig):
    task = rig.add()
    claim = rig.one()
    question = writes.ask("Publish?")
    about = base64.b64encode(values.encode("about", {"draft": b"\n\n\xff"})).decode()
    question.fields += f"\nabout {about}"
    rig.write(claim, question)
    assert task.info().waiting_on[0].about == {"draft": b"\n\n\xff"}
