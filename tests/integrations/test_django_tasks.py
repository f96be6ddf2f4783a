"""The backend for `django.tasks`. It needs Django 6: `make django-tasks`."""

import asyncio
import sys
from datetime import UTC, datetime, timedelta

import pytest

pytest.importorskip("django.tasks", reason="needs Django 6; `make django-tasks` installs it")

from django.tasks import TaskResultStatus, default_task_backend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.tasks.signals import task_enqueued

import rtq
from rtq.contrib.django import Backend
from tests.integrations.apps.mail import queue
from tests.support.waiting import until

APP = "tests.integrations.apps.mail.queue:app"


@pytest.fixture(autouse=True)
def app(fleet, monkeypatch):
    monkeypatch.setenv("LEDGER", fleet.env["LEDGER"])
    queue.app._client.point_at(fleet.url, "default")
    return queue.app


@pytest.fixture
def tasks():
    from tests.integrations.apps.mail import tasks  # Only once Django is set up.

    return tasks


@pytest.fixture
def drain(fleet):
    def drain(*results):
        assert fleet.worker("--burst", "-c", 1, app=APP, wait=False).wait(60) == 0
        for result in results:
            result.refresh()

    return drain


def signals(fleet, result):
    return [" ".join(words[1:]) for words in fleet.ledger("signal") if words[0] == result.id]


def test_a_worker_finds_and_runs_plain_and_async_tasks(fleet, tasks, drain):
    plain = tasks.echo.enqueue((1, b"two"), twice=True)
    awaited = asyncio.run(tasks.aecho.aenqueue({"a": None}))
    moved = tasks.elsewhere.using(backend="default").enqueue()
    upsetting = tasks.echo.enqueue("upset the receiver")
    assert (plain.status, plain.args, plain.attempts) == ("READY", [[1, "two"]], 0)
    drain(plain, moved, upsetting)
    asyncio.run(awaited.arefresh())
    assert plain.return_value == [[1, "two"], [1, "two"]]
    assert (awaited.return_value, moved.return_value) == ({"a": None}, "ran")
    assert plain.enqueued_at <= plain.started_at == plain.last_attempted_at <= plain.finished_at
    assert tasks.aecho.get_result(awaited.id).task == tasks.aecho
    for each in (plain, awaited, upsetting):
        assert (each.status, each.attempts) == (TaskResultStatus.SUCCESSFUL, 1)
        assert signals(fleet, each) == ["RUNNING 0", "SUCCESSFUL 0"]


def test_failures_are_retried_and_kept_with_their_classes(fleet, tasks, drain):
    lucky, doomed = tasks.third_time_lucky.enqueue("cake"), tasks.bounce.enqueue()
    fatal, unstorable = tasks.bounce.enqueue(fatal=True), tasks.return_an_object.enqueue()
    drain(lucky, doomed, fatal, unstorable)
    assert lucky.return_value == ["cake", lucky.id, "RUNNING"]
    assert signals(fleet, lucky) == ["RUNNING 0", "RUNNING 1", "RUNNING 2", "SUCCESSFUL 2"]
    assert doomed.status == TaskResultStatus.FAILED
    assert [error.exception_class for error in doomed.errors] == [tasks.Bounced] * 3
    assert "Bounced: attempt 3" in doomed.errors[-1].traceback
    assert signals(fleet, doomed) == ["RUNNING 0", "RUNNING 1", "RUNNING 2", "FAILED 3"]
    assert signals(fleet, fatal) == signals(fleet, unstorable) == ["RUNNING 0", "FAILED 1"]
    assert fatal.errors[0].exception_class is rtq.Fatal
    assert "must return what JSON can hold" in unstorable.errors[0].traceback


def test_a_timeout_and_a_cancel_are_failures(fleet, app, tasks):
    cancelled, hung = tasks.echo.enqueue(1), tasks.hang.enqueue()
    app.get(cancelled.id).cancel()
    fleet.worker(app=APP)
    until(lambda: "FAILED 1" in signals(fleet, hung))
    for result, kind in (hung, TimeoutError), (cancelled, rtq.TaskCancelled):
        result.refresh()
        assert (result.status, result.errors[0].exception_class) == ("FAILED", kind)


def test_priorities_and_dates_are_kept(fleet, tasks, sandbox):
    when = datetime.now(UTC) + timedelta(days=1)
    later = tasks.echo.using(run_after=when, priority=100).enqueue(0)
    low, high = (tasks.echo.using(priority=n).enqueue(n) for n in (-100, 100))
    assert sandbox.drain() == 2
    assert [words[0] for words in fleet.ledger("signal")[::2]] == [high.id, low.id]
    sandbox.advance("25h")
    assert sandbox.drain() == 1
    assert tasks.echo.get_result(later.id).task == later.task


def test_a_task_sent_to_another_backend_has_that_ones_queues_and_options(app, tasks):
    moved = tasks.hang.using(backend="default", queue_name="urgent").enqueue()
    assert tasks.hang.get_result(moved.id).task == moved.task
    assert [app.get(r.id).info().max_failures for r in (moved, tasks.hang.enqueue())] == [3, 1]


def test_the_apps_defaults_are_under_the_backends_options(app, tasks):
    info = app.get(tasks.hang.enqueue().id).info()
    assert (info.budget, info.max_failures) == (7, 1)


def test_the_sender_hears_of_an_enqueue(tasks):
    heard = []
    task_enqueued.connect(
        hear := lambda sender, task_result, **_: heard.append((sender, task_result))
    )
    results = [tasks.echo.enqueue(1), asyncio.run(tasks.echo.aenqueue(2))]
    task_enqueued.disconnect(hear)
    assert heard == [(Backend, result) for result in results]
    assert all(result.enqueued_at for result in results)


def test_bad_input_is_refused_and_nothing_is_stored(app, tasks):
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(object())
    with pytest.raises(rtq.InvalidInput, match="prize"):
        tasks.third_time_lucky.enqueue()
    with pytest.raises(InvalidTask):
        tasks.echo.using(queue_name="unknown")
    for options in ({}, {"app": "os.getcwd"}):
        with pytest.raises(rtq.Misconfigured, match=r"dotted path of an rtq\.App"):
            Backend("default", {"OPTIONS": options}).enqueue(tasks.echo, [1], {})
    assert list(app.list()) == []


def test_a_result_must_exist_and_be_the_tasks_own(tasks):
    for id in ("missing", "not an id", ""):
        with pytest.raises(TaskResultDoesNotExist):
            tasks.echo.get_result(id)
    with pytest.raises(TaskResultMismatch):
        tasks.aecho.get_result(tasks.echo.enqueue(1).id)


def test_no_name_from_redis_is_imported(fleet, tasks, drain):
    stranger = fleet.task("this.s")
    drain()
    assert stranger.info().attempts == []
    with pytest.raises(TaskResultDoesNotExist):
        default_task_backend.get_result(stranger.id)


def test_nor_is_the_module_of_an_error(tasks, sandbox, monkeypatch):
    monkeypatch.setattr(tasks.Bounced, "__module__", "this")
    result = tasks.bounce.enqueue()
    sandbox.drain()
    result.refresh()
    with pytest.raises(ValueError, match=r"'this\.Bounced' is no exception of a module that has"):
        _ = result.errors[0].exception_class
    assert "this" not in sys.modules
