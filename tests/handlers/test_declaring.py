"""Handlers as people write them: under other decorators, in pools, with errors that are final."""

import asyncio
import copy
import functools
import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import rtq
from rtq._api import current
from rtq._api.execution import Execution
from rtq._api.job import Host, Job
from tests.support.rig import waits
from tests.support.waiting import until

module_app = rtq.App("redis://unused")


@module_app.task
def square(n):
    return n * n


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_a_handler_can_go_to_a_process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(square, [2, 3])) == [4, 9]
        assert pool.submit(square.using(priority=1), 4).result() == 16
    assert copy.deepcopy(square.using(id="a")).prepare(1).id == "a"


def test_a_handlers_methods_can_be_patched():
    with mock.patch.object(square, "enqueue"), mock.patch.object(square, "aenqueue") as aenqueue:
        asyncio.run(square.aenqueue(1))
    aenqueue.assert_awaited_once_with(1)
    assert square.enqueue.__func__ is rtq.Handler.enqueue


@pytest.mark.parametrize("mode", [None, "async", "process"])
def test_a_plain_decorator_over_an_async_def_asks_for_a_mode(app, sandbox, caplog, mode):
    @app.task(mode=mode)
    @passing_on
    async def job():
        return "awaited"

    assert ("say mode='async' if the decorator" in caplog.text) == (mode is None)
    assert app._registry.handlers["job"].mode == (mode or "process")
    task = job.enqueue()
    asyncio.run(sandbox.adrain())
    assert task.result(0) == "awaited"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "warns"),
    [
        ("import tasks", False),
        ("import runpy; runpy.run_path('tasks.py', run_name='__main__')", False),
        ("from tasks import *; app.schedule('late', job.prepare(), every='1h')", True),
        ("from tasks import *; view()", True),
    ],
)
def test_a_schedule_that_no_worker_would_declare_warns(tmp_path, code, warns):
    (tmp_path / "tasks.py").write_text(
        "import rtq\n"
        "app = rtq.App()\n"
        "job = app.task(lambda: None, name='job')\n"
        "app.schedule('hourly', job.prepare(), every='1h')\n"
        "def view(): app.schedule('late', job.prepare(), every='1h')\n"
    )
    ran = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True
    )
    assert (b"'late' will not fire: workers declare schedules" in ran.stderr) == warns
    assert b"hourly" not in ran.stderr


def in_a_step():
    rtq.current().step("s", {}.__getitem__, "k")


def in_a_group():
    raise ExceptionGroup("both", [OSError(), KeyError("k")])


def defer():
    raise rtq.Defer("1h")


def refuse_connection():
    raise ConnectionError


@pytest.mark.parametrize(
    ("fatal_on", "function", "ending"),
    [
        (LookupError, lambda: {}["k"], "fatal"),
        ((OSError, KeyError), in_a_step, "fatal"),
        (KeyError, in_a_group, "fatal"),
        (lambda error: "k" in str(error), lambda: {}["k"], "fatal"),
        (ConnectionError, refuse_connection, "fatal"),
        (KeyError, refuse_connection, "outage"),
        (KeyError, lambda: 1 / 0, "error"),
        (lambda error: 1 / 0, lambda: {}["k"], "error"),
        (Exception, defer, "deferred"),
    ],
    ids=range(9),
)
def test_fatal_on_picks_the_errors_that_are_not_retried(app, sandbox, fatal_on, function, ending):
    app.resource("api", trips_on=ConnectionError)
    task = app.task(function, name="job", needs="api", fatal_on=fatal_on).enqueue()
    assert sandbox.drain() == 1
    assert (task.info().reason or task.info().attempts[0].outcome) == ending


def test_fatal_on_is_checked_and_belongs_on_the_decorator(app):
    with pytest.raises(rtq.InvalidInput, match="fatal_on must be exception types"):
        app.task(print, fatal_on="KeyError")
    with pytest.raises(rtq.InvalidInput, match=r"fatal_on belongs on @app\.task"):
        square.using(fatal_on=KeyError)


def test_an_attempt_records_the_full_path_of_its_errors_class(app, sandbox):
    parsed = app.task(lambda: json.loads("{"), name="parsed").enqueue()
    stepped = app.task(in_a_step).enqueue()
    deferred = app.task(defer).enqueue()
    sandbox.drain()
    assert [task.info().attempts[0].error_type for task in (parsed, stepped, deferred)] == [
        "json.decoder.JSONDecodeError",
        "builtins.KeyError",
        None,
    ]


def test_on_failure_finds_the_failed_task_in_its_parents(app, sandbox):
    @app.task
    async def tell() -> list[str]:
        (failed,) = rtq.current().parents.values()
        return [failed.args[0].name, failed.reason, failed.error, failed.attempts[-1].error_type]

    @app.task(on_failure=tell)
    def convert(path: Path):
        raise OSError("disk full")

    convert.enqueue(Path("a/b.txt"))
    assert sandbox.drain(skip_waits=True) == 4
    (told,) = app.list(name="tell")
    assert told.result == ["b.txt", "failures_exhausted", "OSError: disk full", "builtins.OSError"]


def test_a_handler_that_blocks_on_another_task_says_so(real_rig):
    rig = real_rig
    blocker, awaited = rig.add(), rig.add(queue="unserved")
    claim = rig.one(blocker)
    job = Job(0, blocker.id, claim.lane, b"", claim.attempt, 0, None)
    context = rtq.Context(Execution(Host(None, rig.app._client, None, "", None), job), None)

    def handler():
        current.active.set(context)
        return awaited.result()

    with ThreadPoolExecutor() as thread:
        result = thread.submit(handler)
        assert until(lambda: waits(blocker)) == [("result", awaited.id)]
        awaited.cancel()
        assert waits(blocker) == []
        assert isinstance(result.exception(), rtq.TaskCancelled)


@pytest.mark.parametrize("module", ["asyncio_jobs", "rtq_jobs", "rtq._cli.demo_fleet"])
def test_a_traceback_begins_at_the_handler_whatever_its_module_is_called(rtq_sandbox, module):
    names = {"__name__": module}
    exec("def boom(): raise ValueError", names)
    sandbox = rtq_sandbox(app := rtq.App())
    task = app.task(names["boom"]).enqueue()
    sandbox.drain()
    assert task.info().attempts[0].traceback.splitlines()[1].endswith("in boom")
