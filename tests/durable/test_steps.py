import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest

import rtq
from rtq._core.text import clip
from rtq._core.tracebacks import traceback_of
from tests.support.waiting import outcomes


def boom(*_):
    raise ValueError("boom")


def names(task):
    return [step.name for step in task.steps()]


@pytest.mark.parametrize("killed_after", [1, 2, 3])
def test_a_stored_step_does_not_run_or_cost_again(app, sandbox, calls, killed_after):
    @app.task(backoff=0)
    def agent():
        return [rtq.current().step("think", calls, n, cost=lambda n: n) for n in (1, 2, 3)]

    task = agent.enqueue()
    sandbox.lose_worker(after_steps=killed_after)
    assert (len(task.steps()), outcomes(task)) == (killed_after, ["orphaned"])
    sandbox.drain()
    assert (task.result(), calls, task.info().spent) == ([1, 2, 3], [1, 2, 3], 6)
    assert [(s.kind, s.result, s.cost, s.attempt) for s in task.steps()] == [
        ("step", n, n, 1 + (n > killed_after)) for n in (1, 2, 3)
    ]


def test_the_first_attempt_gets_the_value_as_it_reads_back(app, sandbox, calls):
    @app.task
    def agent():
        calls(rtq.current().step("pair", lambda: (1, 2)))

    agent.enqueue()
    sandbox.drain()
    assert calls[0] == [1, 2]


def test_steps_are_found_by_what_they_are_and_not_by_position(app, sandbox, calls):
    @dataclass
    class Topic:
        tags: set

    @app.task(backoff=0)
    def agent():
        ctx = rtq.current()
        order = ["a", "b"] if ctx.attempt == 1 else ["b", "a", "new"]
        found = [ctx.step("look", lambda w, _: calls(w), w, Topic(set(order[:2]))) for w in order]
        return found if ctx.attempt > 1 else boom()

    task = agent.enqueue()
    sandbox.drain()
    assert (task.result(), calls) == (["b", "a", "new"], ["a", "b", "new"])


def test_a_nested_step_is_not_taken_for_a_like_one_outside(app, sandbox):
    numbers = iter(range(10))

    @app.task
    def agent():
        ctx = rtq.current()
        inner = ctx.step("outer", lambda: ctx.step("draw", numbers.__next__))
        own = ctx.step("draw", numbers.__next__)
        ctx.sleep(60)
        return [inner, own]

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert task.result() == [0, 1]


def test_gather_over_like_steps_is_safe(app, sandbox):
    async def sample(n):
        await asyncio.sleep(0.01 * (3 - n))
        return n

    @app.task
    async def agent():
        ctx = rtq.current()
        found = await asyncio.gather(*[ctx.astep("s", lambda n=n: sample(n)) for n in range(3)])
        await ctx.asleep(60)
        return found

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert task.result() == [0, 1, 2]


@pytest.mark.parametrize("how", ["tasks", "slow task", "nested", "threads"])
def test_like_steps_in_concurrent_branches_are_fatal_even_if_caught(app, sandbox, how):
    async def branch(ctx, n):
        await asyncio.sleep(0.05 * n * (how != "tasks"))
        with suppress(Exception):
            if how == "nested":
                return await asyncio.create_task(step(ctx, n))
            return await step(ctx, n)

    async def step(ctx, n):
        return await ctx.astep("same", lambda: n)

    @app.task
    async def agent():
        ctx, both = rtq.current(), threading.Barrier(2)
        if how == "threads":
            with ThreadPoolExecutor(2) as pool:
                return list(pool.map(lambda n: (both.wait(), ctx.step("same", lambda: n)), [0, 1]))
        return await asyncio.gather(branch(ctx, 0), branch(ctx, 1))

    task = agent.enqueue()
    sandbox.drain()
    assert (task.info().reason, len(outcomes(task))) == ("fatal", 1)
    assert "name them apart" in task.info().error


def test_like_steps_in_branches_that_follow_each_other_are_fine(app, sandbox):
    numbers = iter(range(10))

    async def draw():
        return await rtq.current().astep("draw", numbers.__next__)

    @app.task
    async def agent():
        found = [await asyncio.create_task(draw()), await draw()]
        for _ in range(2):
            found += await asyncio.gather(asyncio.wait_for(draw(), 60))
        await rtq.current().asleep(60)
        return found

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert task.result() == [0, 1, 2, 3]


def test_a_failure_that_the_handler_goes_on_from_is_replayed(app, sandbox, calls):
    seen = []

    @app.task
    def agent():
        ctx = rtq.current()
        try:
            ctx.step("primary", lambda: boom(calls()))
        except rtq.StepFailed as failed:
            kinds = [failed.is_a(each) for each in (ValueError, (KeyError, Exception), KeyError)]
            seen.append((failed.name, failed.error, kinds, failed.__cause__, failed.__context__))
        ctx.sleep(60)

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert seen == [("primary", "ValueError: boom", [True, True, False], None, None)] * 3
    assert (len(calls), task.steps()[0].error) == (1, "ValueError: boom")


def test_a_failure_that_escapes_is_tried_again_and_the_third_is_final(app, sandbox, calls):
    @app.task(backoff=0)
    def agent():
        ctx = rtq.current()
        ctx.step("progress", calls, ctx.attempt, key=ctx.attempt)
        ctx.step("flaky", boom)

    task = agent.enqueue()
    sandbox.drain()
    info = task.info()
    assert (info.reason, info.error, calls) == ("failures_exhausted", "ValueError: boom", [1, 2, 3])
    assert "in boom" in info.attempts[0].traceback
    assert names(task) == ["progress"] * 3


def test_a_steps_traceback_has_only_the_apps_frames(app, sandbox):
    notes = []

    @app.task(max_failures=1)
    def agent():
        ctx = rtq.current()
        try:
            ctx.step("outer", lambda: ctx.step("inner", boom))
        except rtq.StepFailed as error:
            notes.extend(error.__notes__)
            raise ExceptionGroup("all", [error]) from None

    task = agent.enqueue()
    sandbox.drain()
    for words in (task.info().attempts[0].traceback, notes[0]):
        assert set(re.findall(r'File "(.*)", line', words)) == {__file__, boom.__code__.co_filename}
        assert "in boom" in words


def test_a_fault_inside_rtq_keeps_the_frames_that_raised_it():
    with pytest.raises(TypeError) as raised:
        clip(None, 1)
    assert "in clip" in traceback_of(raised.value, raised.tb)


def test_waits_begun_while_handling_a_failure_go_with_it(app, sandbox, calls):
    @app.task(backoff=0)
    def agent():
        ctx = rtq.current()
        ctx.step("before", calls, "before")
        try:
            return ctx.step("book", lambda: calls("book") if ctx.failures else boom())
        except rtq.StepFailed:
            ctx.sleep(60)
            raise

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (calls, names(task)) == (["before", "book"], ["before", "book"])


def test_an_error_raised_in_place_of_a_failure_lets_the_step_run_again(app, sandbox, calls):
    @app.task
    def agent():
        try:
            rtq.current().step("poll", lambda: len(calls) or boom(calls()))
        except rtq.StepFailed:
            raise rtq.Defer(60)  # noqa: B904

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert outcomes(task) == ["deferred", "completed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "outcome", "reason"),
    [
        (rtq.Fatal("no"), "error", "fatal"),
        (rtq.Defer(60), "deferred", None),
        (rtq.Outage("llm"), "outage", None),
        (ConnectionError(), "outage", None),
    ],
)
@pytest.mark.parametrize("replayed", [False, True])
def test_an_escape_ends_the_attempt_as_the_original_would(
    app, sandbox, error, outcome, reason, replayed
):
    app.resource("llm", trips_on=ConnectionError, threshold=1)

    def fail():
        raise error

    @app.task(needs="llm")
    def agent():
        try:
            rtq.current().step("call", fail)
        finally:
            if replayed:
                rtq.current().receive("go")

    task = agent.enqueue()
    sandbox.drain()
    if replayed:
        task.send("go")
        sandbox.drain()
    assert (outcomes(task)[-1], task.info().reason) == (outcome, reason)
    assert app.breaker("llm").state == (
        "open" if outcome == "outage" and not replayed else "closed"
    )


def test_an_outage_after_a_new_step_is_free_and_one_without_is_not(app, sandbox):
    @app.task(max_deferrals=1, backoff=0)
    def agent():
        ctx = rtq.current()
        for n in range(min(ctx.attempt, 4)):
            ctx.step("work", int, n)
        raise rtq.Outage("llm")

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.info().reason, outcomes(task)) == ("deferrals_exhausted", ["outage"] * 6)


def test_steps_in_flight_are_stored_though_another_fails(app, sandbox, calls):
    async def slow():
        await asyncio.sleep(0.05)
        return calls("slow")

    @app.task(backoff=0)
    async def agent():
        ctx = rtq.current()
        await asyncio.gather(ctx.astep("slow", slow), ctx.astep("bad", boom))

    agent.enqueue()
    sandbox.drain()
    assert calls == ["slow"]


def test_a_step_that_passes_the_budget_is_stored_first(app, sandbox, calls):
    @app.task(budget=5)
    def agent():
        return [rtq.current().step("buy", calls, n, cost=lambda _: 4) for n in range(3)]

    task = agent.enqueue()
    sandbox.drain()
    assert (task.info().reason, calls, task.info().spent) == ("budget_exceeded", [0, 1], 8)
    task.retry()
    sandbox.drain()
    assert (task.info().reason, calls) == ("budget_exceeded", [0, 1])
    task.retry(budget=20)
    sandbox.drain()
    assert (task.result(), calls, task.info().spent) == ([0, 1, 2], [0, 1, 2], 12)


def test_once_a_shared_budget_is_passed_no_other_task_pays(app, sandbox, calls):
    @app.task
    def buyer(n):
        rtq.current().step("buy", calls, n, cost=2)

    @app.task
    def reporter():
        return rtq.current().step("report", str, "free")

    @app.task(budget=5)
    def boss():
        for n in range(20):
            rtq.current().then(buyer.prepare(n))
        rtq.current().then(reporter.using(id="report").prepare())

    run = app.get_run(boss.enqueue().id)
    sandbox.drain()
    assert (calls, run.info().spent, run.info().counts["failed"]) == ([0, 1], 4, 18)
    assert app.get("report").result() == "free"


def test_max_steps_ends_a_loop_before_the_next_step_is_paid_for(app, sandbox, calls):
    @app.task(max_steps=5, max_deferrals=0)
    def agent():
        while True:
            rtq.current().step("think", calls)
            rtq.current().sleep(60)

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.info().reason, len(task.steps()), len(calls)) == ("steps_exhausted", 5, 3)
    assert "max_steps" in task.info().error


def test_a_retry_from_a_step_forgets_it_and_all_after_it(app, sandbox, calls):
    @app.task
    def agent():
        ctx = rtq.current()
        for name in ["first", *map(str, range(150))]:
            ctx.step(name, calls, name)
        heard = [ctx.receive("a", "b").value for _ in range(3)]
        if not ctx.handoff.notes:
            raise rtq.Fatal("wrong")
        return heard

    task = agent.enqueue()
    for n, name in enumerate("abaa"):
        task.send(name, n)
    sandbox.drain()
    with pytest.raises(rtq.InvalidInput, match="did you mean 'first'"):
        task.retry(from_step="frist")
    task.retry("again", from_step="0")
    assert (names(task), task.info().state) == (["first"], "ready")
    sandbox.drain()
    assert (task.result(), calls.count("first"), calls.count("149")) == ([0, 1, 2], 1, 2)


def test_many_steps_are_read_back_in_pages(app, sandbox, calls):
    @app.task
    def agent():
        ctx = rtq.current()
        found = [len(ctx.step("big", lambda: calls("x" * 800_000))) for _ in range(7)]
        ctx.sleep(60)
        return found

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.result(), len(calls), len(task.steps())) == ([800_000] * 7, 7, 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda ctx: ctx.step("s", object), "the result of the step 's' is of type object"),
        (lambda ctx: ctx.step("s", id, object()), "close over"),
        (lambda ctx: ctx.step("s", "a result"), "not the result of calling it"),
        (lambda ctx: ctx.step("", int), "a step's name"),
        (lambda ctx: ctx.step("s", int, cost=-1), "cost must be"),
        (lambda ctx: ctx.step("s", int, cost=lambda n: 1 / n), "is stored, but not its cost"),
        (lambda ctx: ctx.step("s", asyncio.sleep, 0), "astep"),
        (lambda ctx: ctx.step("s", lambda: ctx.sleep(1)), "do that in the handler"),
        (lambda ctx: ctx.step("s", lambda: ctx.then(None)), "do that in the handler"),
        (lambda ctx: ctx.spawn("handler"), "handler.prepare"),
        (lambda ctx: ctx.receive(), "the names of 1 to"),
        (lambda ctx: ctx.ask(" "), "question must be"),
        (lambda ctx: ctx.sleep("soon"), "duration must be"),
        (lambda ctx: ctx.wait_for(["id"]), "a task, as from ctx.spawn"),
        (lambda ctx: ctx.wait_for([], count=1), "count must be"),
        (lambda ctx: ctx.emit({1}), "the emitted value is of type set"),
    ],
)
def test_misuse_names_its_fix(app, sandbox, misuse, words):
    task = app.task(name="agent", max_failures=1)(lambda: misuse(rtq.current())).enqueue()
    sandbox.drain()
    assert words in task.info().error


def test_an_unstorable_result_is_fatal_and_its_cost_still_counts(app, sandbox):
    task = app.task(name="agent")(lambda: rtq.current().step("s", object, cost=2)).enqueue()
    sandbox.drain()
    assert (task.info().reason, task.info().spent) == ("fatal", 2)


@pytest.mark.parametrize("how", ["a list", "branches that go on at their own pace"])
def test_concurrent_steps_that_fail_together_cost_one_attempt(app, sandbox, how):
    async def fetch(n):
        await asyncio.sleep(0.001 * n)
        if rtq.current().attempt == 1 and n < 4:
            raise ConnectionError
        return n

    async def branch(ctx, n):
        try:
            return await ctx.astep("fetch", fetch, n)
        except rtq.StepFailed:
            await asyncio.sleep(0.2)  # Meanwhile a neighbour's next step stores this failure.
            raise

    async def neighbour(ctx):
        await ctx.astep("fetch", fetch, 20)
        return await ctx.astep("fetch", fetch, 4)

    @app.task(backoff=0)
    async def agent():
        ctx = rtq.current()
        if how == "a list":
            return await asyncio.gather(*[ctx.astep("fetch", fetch, n) for n in range(5)])
        return await asyncio.gather(*[branch(ctx, n) for n in range(4)], neighbour(ctx))

    task = agent.enqueue()
    sandbox.drain()
    assert (task.result(0), outcomes(task)) == ([0, 1, 2, 3, 4], ["error", "completed"])


def test_a_concurrent_failure_that_was_handled_stays_when_a_later_one_escapes(app, sandbox, calls):
    def optional():
        calls("optional")
        raise LookupError

    def required():
        return 1 / (rtq.current().attempt - 1)

    @app.task(backoff=0)
    async def agent():
        ctx = rtq.current()
        await asyncio.gather(ctx.astep("optional", optional), return_exceptions=True)
        return await asyncio.gather(ctx.astep("required", required))

    task = agent.enqueue()
    sandbox.drain()
    assert (task.result(0), calls) == ([1], ["optional"])
