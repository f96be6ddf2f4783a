"""What a handler can do, and the sandbox that users test it in."""

import asyncio
import functools
import importlib
import inspect
import sys

import pytest

import rtq
from rtq.testing import Sandbox
from tests.support.waiting import outcomes


def test_calling_a_handler_is_a_plain_call(app):
    @app.task
    def add(a, b=1):
        """Adds."""
        return a + b

    assert (add(2), add.name, add.__doc__, str(inspect.signature(add))) == (
        3,
        "add",
        "Adds.",
        "(a, b=1)",
    )
    with pytest.raises(rtq.InvalidState, match="only while a worker runs"):
        rtq.current()


def test_using_adds_needs_and_replaces_the_rest(app, sandbox):
    job = app.task(name="job", needs="llm", priority=5, budget=1)(lambda self=None: None)
    info = job.using(needs=["db"], priority=1).using(budget=None).enqueue(self=1).info()
    assert (info.needs, info.priority, info.budget, info.kwargs) == (
        ["db", "llm"],
        1,
        None,
        {"self": 1},
    )
    assert job.enqueue().info().needs == ["llm"]


def test_drain_runs_a_workflow_across_queues(app, sandbox):
    @app.task
    async def square(n):
        return n * n

    @app.task
    def total():
        return sum(parent.result for parent in rtq.current().parents.values())

    @app.task
    def plan(count):
        ctx = rtq.current()
        parts = [ctx.then(square.using(queue="maths").prepare(n)) for n in range(count)]
        return ctx.then(total.using(after=parts).prepare()).id

    task = plan.enqueue(4)
    assert sandbox.drain() == 6
    assert app.get(task.result()).result() == 14


def test_the_clock_moves_only_when_asked(app, sandbox):
    flaky = app.task(name="flaky", backoff="1h", max_backoff="9h")(lambda: 1 / 0)
    task, began = flaky.enqueue(), sandbox.now
    assert [sandbox.drain(), sandbox.drain()] == [1, 0]
    sandbox.advance("2h")
    assert [sandbox.drain(), sandbox.drain(skip_waits=True)] == [1, 1]
    assert task.info().error == "ZeroDivisionError: division by zero"
    assert 4 <= (sandbox.now - began).total_seconds() / 3600 <= 4.6


def test_waiting_for_a_result_that_cannot_come_says_what_to_do(app, sandbox):
    with pytest.raises(rtq.InvalidState, match="drain"):
        app.task(name="job")(lambda: 1).enqueue().result()


def test_a_breaker_can_be_opened(app, sandbox):
    task = app.task(name="job", needs="llm")(lambda: 1).enqueue()
    sandbox.open_breaker("llm", "10m")
    assert (sandbox.drain(), task.info().waiting_on[0].subject) == (0, "llm")
    assert (sandbox.drain(skip_waits=True), app.breaker("llm").state) == (1, "closed")


def test_a_lost_worker_leaves_its_checkpoint(app, sandbox):
    done = []

    @app.task
    def steps():
        ctx = rtq.current()
        for step in range(ctx.handoff.checkpoint or 0, 4):
            done.append(step)
            ctx.checkpoint(step + 1)

    task = steps.enqueue()
    assert sandbox.lose_worker(after_checkpoints=2) == task
    assert (done, outcomes(task)) == ([0, 1], ["orphaned"])
    sandbox.drain(skip_waits=True)
    assert (done, task.info().state) == ([0, 1, 2, 3], "completed")
    with pytest.raises(rtq.InvalidState, match="no task is ready"):
        sandbox.lose_worker()


def test_schedules_tick_as_the_clock_moves(app, sandbox):
    app.schedule("daily", app.task(name="job")(lambda: 1).prepare(), cron="0 9 * * *")
    sandbox.advance("24h")
    assert sandbox.drain() == 1


def test_sandboxes_are_separate_and_give_the_app_back(app):
    job = app.task(name="job")(lambda: 1)
    for _ in range(2):
        with Sandbox(app):
            job.enqueue()
            assert app.counts()["ready"] == 1
    with pytest.raises(rtq.Unavailable):
        app.counts()


def test_commands_run_only_when_allowed(app, rtq_sandbox):
    for allowed in (False, True):
        sandbox = rtq_sandbox(app, allow_commands=allowed)
        app.command.enqueue([sys.executable, "-c", "pass"])
        assert sandbox.drain() == allowed


def test_a_task_that_enqueues_itself_does_not_hang_a_test(app, sandbox):
    @app.task
    def again():
        again.enqueue()

    again.enqueue()
    with pytest.raises(rtq.InvalidState, match="20 attempts"):
        sandbox.drain(limit=20)


def raising(app, error, **options):
    def handler():
        raise error

    return app.task(name=f"raises{id(error)}", **options)(handler).enqueue()


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (ConnectionResetError(), "outage"),
        (KeyError("down"), "outage"),
        (KeyError("other"), "error"),
        (ValueError(), "error"),
        (IndexError(), "error"),  # The predicate raises.
        (rtq.Outage("llm", retry_after=-3), "outage"),
        (rtq.Defer("1h"), "deferred"),
        (ExceptionGroup("", [ValueError(), ExceptionGroup("", [ConnectionError()])]), "outage"),
    ],
    ids=repr,
)
def test_errors_are_classified_by_the_resources_that_the_task_needs(app, sandbox, error, outcome):
    app.resource("llm", trips_on=(ConnectionError, TimeoutError))
    app.resource("repo:*", trips_on=lambda error: error.args[0] == "down")
    app.resource("unneeded", trips_on=ValueError)
    task = raising(app, error, needs=["llm", "repo:a"])
    sandbox.drain()
    assert (outcomes(task), app.breaker("llm").state) == ([outcome], "closed")


def test_retry_after_is_capped_at_a_day(app, sandbox):
    task = raising(app, rtq.Outage("llm", retry_after="400d"))
    sandbox.drain()
    assert 86_000 < (task.info().waiting_on[0].until - sandbox.now).total_seconds() <= 86_401


@pytest.mark.parametrize("action", ["retry", "approve"])
def test_a_handler_cannot_retry_or_approve(app, sandbox, action):
    waiting = app.command.using(approval=True).enqueue(["true"])
    task = app.task(name="job")(lambda: getattr(waiting, action)()).enqueue()
    sandbox.drain()
    assert "a task may not call it" in task.info().attempts[0].error


def test_the_briefing_is_capped_and_empty_at_first(app, sandbox):
    briefings = []

    @app.task(max_failures=4, backoff=0)
    def verbose():
        ctx = rtq.current()
        briefings.append(str(ctx.handoff))
        ctx.checkpoint("c" * 500_000)
        raise ValueError("e" * 5000)

    task = verbose.enqueue()
    for _ in range(5):
        sandbox.drain()
        task.retry(note="n" * 2000)
    assert briefings[0] == ""
    assert 3000 < len(briefings[-1]) < 4000


def test_every_async_twin(app, sandbox):
    @app.task(approval=True, max_failures=1)
    async def job(n):
        ctx = rtq.current()
        await ctx.acheckpoint(n)
        await ctx.aspend(n)
        await ctx.ahealthy("llm")
        return 1 / (ctx.attempt - 1)

    async def story():
        task, (other,) = await job.aenqueue(2), await app.aenqueue_many([job.prepare(3)])
        await task.aapprove("go")
        await sandbox.adrain()
        with pytest.raises(rtq.TaskFailed):
            await task.aresult()
        await task.aretry()
        await sandbox.adrain()
        assert (await task.aresult(), (await task.ainfo()).spent, await other.acancel()) == (
            1,
            4,
            True,
        )
        assert [info.id async for info in app.alist(state="cancelled")] == [other.id]
        assert (await app.acounts())["completed"] == 1
        await app.breaker("llm").aopen(60)
        assert await app.breaker("llm").astate() == "open"
        await app.breaker("llm").areset()
        return await app.breaker("llm").astate()

    assert asyncio.run(story()) == "closed"


def test_a_reloaded_handler_may_have_moved_down_its_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = (
        "import rtq\napp = globals().get('app') or rtq.App()\n{}@app.task\ndef job(): return {}\n"
    )
    (tmp_path / "moving_tasks.py").write_text(source.format("", 1))
    module = importlib.import_module("moving_tasks")
    (tmp_path / "moving_tasks.py").write_text(source.format("\n\n", 2))
    assert importlib.reload(module).app.handler("job")() == 2


def test_a_name_is_taken_again_only_by_a_reload(app):
    source = "@app.task\ndef job(): return 1\n"
    for _ in range(2):
        exec(source, {"app": app, "__name__": "tasks"})
    with pytest.raises(rtq.InvalidInput, match="already exists"):
        exec(source + source, {"app": app, "__name__": "tasks"})
    app.task(Mailer().send)
    with pytest.raises(rtq.InvalidInput, match="already exists"):
        app.task(Mailer().send)


class Mailer:
    def send(self):
        pass


def test_habits_from_elsewhere_get_a_hint(app):
    with pytest.raises(rtq.InvalidInput, match="is a method"):
        app.task(Mailer.send)
    with pytest.raises(rtq.InvalidInput, match="give it one with name="):
        app.task(functools.partial(print))
    with pytest.raises(AttributeError, match=r"use \.enqueue"):
        app.handler("job").delay()
    with pytest.raises(AttributeError, match=r"use \.result"):
        app.get("id").get()


def test_a_sandbox_shows_why_an_attempt_failed_even_in_an_async_test(app, sandbox):
    @app.task
    async def job():
        raise KeyError("k")

    async def test():
        task = job.enqueue()
        sandbox.drain()
        with pytest.raises(rtq.InvalidState, match=r"KeyError: 'k'.*skip_waits"):
            task.result()
        sandbox.drain(skip_waits=True)
        with pytest.raises(rtq.TaskFailed, match="in job"):
            task.result()

    asyncio.run(test())


@pytest.mark.parametrize("value", [object(), "x" * 17_000_000], ids=["type", "size"])
def test_a_checkpoint_that_cannot_be_stored_is_fatal_at_once(app, sandbox, value):
    @app.task
    def save():
        rtq.current().checkpoint(value)

    @app.task
    async def asave():
        async with asyncio.TaskGroup() as group:
            group.create_task(rtq.current().acheckpoint(value))

    tasks = [save.enqueue(), asave.enqueue()]
    assert sandbox.drain(skip_waits=True) == 2
    assert [(t.info().reason, "checkpoint" in t.info().error) for t in tasks] == [
        ("fatal", True)
    ] * 2
