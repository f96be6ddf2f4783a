import asyncio
import itertools
from contextlib import suppress

import pytest

import rtq
from rtq._store import actions
from tests.support.rig import waits
from tests.support.waiting import outcomes


@pytest.fixture
def broken():
    """The names of the parts that fail."""
    return set()


@pytest.fixture
def part(app, broken):
    @app.task(max_failures=1)
    def part(name, waits=False):
        if waits:
            rtq.current().receive("go")
        if name in broken:
            raise ValueError(name)
        return name

    return part


def states(app, *ids):
    return [app.get(id).info().state for id in ids]


def test_orchestrators_do_not_deadlock_on_a_shared_limit(app, sandbox, part):
    app.resource("llm", concurrency=1)

    @app.task(needs="llm")
    async def boss(n):
        ctx = rtq.current()
        subtasks = [await ctx.aspawn(part.using(needs="llm").prepare(n + i)) for i in range(3)]
        return [await each.aresult() for each in subtasks]

    tasks = [boss.enqueue(n) for n in (0, 10, 20)]
    sandbox.drain()
    assert [task.result() for task in tasks] == [[n, n + 1, n + 2] for n in (0, 10, 20)]
    assert app.counts()["completed"] == 12
    subtask = app.get(tasks[0].steps()[0].result).info()
    assert (subtask.spawner, subtask.run_id, subtask.origin) == (tasks[0].id, tasks[0].id, None)


def test_a_replay_finds_its_subtasks_and_after_still_names_them(app, sandbox, part):
    @app.task(backoff=0)
    def boss():
        ctx, first = rtq.current(), part.prepare("first")
        ctx.spawn(first)
        return ctx.spawn(app.handler("part").using(after=first).prepare("second")).result()

    task = boss.enqueue()
    sandbox.lose_worker(after_steps=1)
    sandbox.drain()
    assert (task.result(), app.counts()["completed"]) == ("second", 3)


def test_a_replay_that_spawns_something_else_is_held_until_forgotten(app, sandbox, part):
    clock = itertools.count()

    @app.task
    def boss():
        ctx = rtq.current()
        now = 9 if ctx.handoff.notes else next(clock)
        return ctx.spawn(part.prepare(now)).result()

    task = boss.enqueue()
    sandbox.drain()
    assert "its argument `name` differs" in task.info().hold.problem
    assert app.counts()["completed"] == 1
    task.retry("fixed", from_step="part")
    sandbox.drain()
    assert task.result() == 9


@pytest.mark.slow
def test_wait_for_resumes_once_however_many_it_waits_for(app, sandbox, part, broken):
    broken.add(7)

    @app.task
    def boss():
        ctx = rtq.current()
        subtasks = [ctx.spawn(part.prepare(n)) for n in range(150)]
        return ctx.wait_for(subtasks) == subtasks

    task = boss.enqueue()
    sandbox.drain()
    assert (task.result(), outcomes(task)) == (True, ["suspended", "completed"])
    assert app.get_run(task.id).info().state == "completed"


@pytest.mark.parametrize(
    ("ending", "expected"), [("send", ["b"]), ("cancel", ["b"]), ("lose", ["b"]), ("wait", [])]
)
def test_wait_for_a_count_or_until_a_timeout(app, sandbox, part, ending, expected):
    @app.task
    def boss():
        ctx = rtq.current()
        subtasks = [ctx.spawn(part.using(id=id).prepare(id, True)) for id in "ab"]
        ended = ctx.wait_for(subtasks, count=1, timeout="1h")
        ctx.receive("finish")
        return [each.id for each in ended]

    task, b = boss.enqueue(), app.get("b")
    sandbox.drain()
    assert waits(task) == [("task", "a"), ("task", "b")]
    if ending == "wait":
        sandbox.advance("1h")
    else:
        b.cancel() if ending == "cancel" else b.send("go")
    if ending == "lose":
        sandbox.lose_worker()
    sandbox.drain()
    assert waits(task) == [("signal", "finish")]
    app.get("a").send("go")
    task.send("finish")
    sandbox.drain()
    assert task.result() == expected


def test_a_failure_that_escapes_fails_the_spawners_and_a_retry_revives_them(
    app, sandbox, part, broken
):
    broken.add("bad")

    @app.task
    def middle():
        return rtq.current().spawn(part.using(id="bad").prepare("bad")).result()

    @app.task
    def boss():
        ctx = rtq.current()
        slow = ctx.spawn(part.using(id="slow").prepare("slow", True))
        return [ctx.spawn(middle.prepare()).result(), slow.result()]

    task = boss.enqueue()
    sandbox.drain()
    info = task.info()
    assert (info.reason, info.cause, info.failures) == ("dependency_failed", "bad", 0)
    assert (states(app, "slow"), app.get_run(task.id).info().state) == (["cancelled"], "failed")
    broken.clear()
    app.get("bad").retry()
    app.get("slow").send("go")
    sandbox.drain()
    assert (task.result(), app.get_run(task.id).info().state) == (["bad", "slow"], "completed")


def test_a_failure_that_is_caught_stays_one_though_the_subtask_is_retried(
    app, sandbox, part, broken
):
    broken.add("bad")

    @app.task
    def boss():
        ctx = rtq.current()
        try:
            return ctx.spawn(part.using(id="bad").prepare("bad")).result()
        except rtq.TaskFailed as failed:
            ctx.receive("go")
            return [failed.info.state, failed.info.error]

    task = boss.enqueue()
    sandbox.drain()
    broken.clear()
    app.get("bad").retry()
    task.send("go")
    sandbox.drain()
    assert task.result() == ["failed", "ValueError: bad"]


@pytest.mark.slow
def test_a_cancel_reaches_its_own_subtasks_and_a_retry_revives_just_those(app, sandbox, part):
    shared = part.using(unique="key").enqueue("shared", True)

    @app.task
    def boss():
        ctx = rtq.current()
        own = [ctx.spawn(part.using(id=f"p{n}").prepare(n, n > 0)) for n in range(100)]
        found = ctx.spawn(part.using(unique="key").prepare("again"))
        ctx.wait_for([*own, found])
        return found.result()

    task = boss.enqueue()
    sandbox.drain()
    app.get("p1").cancel()
    task.cancel()
    assert states(app, "p0", "p2", "p99", shared.id) == ["completed", *["cancelled"] * 2, "pending"]
    task.retry()
    assert states(app, "p1", "p2", "p99") == ["cancelled", "ready", "ready"]
    for each in [shared, *(app.get(f"p{n}") for n in range(2, 100))]:
        each.send("go")
    sandbox.drain()
    assert task.result() == "shared"


def test_retrying_a_task_that_was_only_found_revives_its_waiter(app, sandbox, part, broken):
    broken.add("x")
    found = part.using(id="x").enqueue("x")
    call = part.using(id="x").prepare("ignored")
    task = app.task(name="boss")(lambda: rtq.current().spawn(call).result()).enqueue()
    sandbox.drain()
    assert task.info().cause == "x"
    broken.clear()
    found.retry()
    sandbox.drain()
    assert task.result() == "x"


def test_subtasks_outlive_retention_until_their_whole_run_has_ended(app, sandbox, part):
    @app.task
    def boss():
        ctx = rtq.current()
        quick = ctx.spawn(part.using(id="quick").prepare("quick"))
        ctx.spawn(part.using(id="slow").prepare("slow", True))
        ctx.sleep("90d")
        return quick.result()

    task = boss.enqueue()
    sandbox.drain()
    sandbox.advance("90d")
    sandbox.drain()
    assert (task.result(), states(app, "slow")) == ("quick", ["pending"])
    sandbox.advance("2d")
    assert states(app, task.id, "quick") == ["completed"] * 2
    app.get("slow").cancel()
    sandbox.advance("25h")
    assert sum(app.counts().values()) == 0


def test_purging_a_failed_spawner_lets_its_subtasks_go(app, sandbox, part):
    @app.task
    def boss():
        rtq.current().spawn(part.using(id="sub").prepare(1)).result()
        raise rtq.Fatal

    task = boss.enqueue()
    sandbox.drain()
    sandbox._link.run(actions.purge(["sub"]))
    assert states(app, "sub") == ["completed"]
    sandbox._link.run(actions.purge([task.id]))
    assert sum(app.counts().values()) == 0


def test_subtasks_spend_from_their_ancestors_budgets(app, sandbox):
    @app.task
    def spender(n):
        rtq.current().step("buy", int, cost=2)

    @app.task(budget=3)
    def boss():
        for n in range(5):
            rtq.current().spawn(spender.prepare(n)).result()

    task = boss.enqueue()
    sandbox.drain()
    info = task.info()
    assert (info.reason, info.spent, app.get_run(task.id).info().spent) == (
        "dependency_failed",
        2,
        2,
    )
    app.get(info.cause).retry(budget=10)
    sandbox.drain()
    assert (task.info().state, task.info().spent) == ("completed", 10)


@pytest.mark.parametrize(("cap", "count"), [(3, 4), (1000, 101)])
def test_recursion_is_bounded(app, sandbox, cap, count):
    @app.task
    def again():
        rtq.current().spawn(again.prepare())

    again.using(max_followups=cap).enqueue()
    assert sandbox.drain() == count
    assert [info.reason for info in app.list(state="failed")] == ["followups_exhausted"]


def test_forgotten_subtasks_are_cancelled_for_good(app, sandbox, part):
    @app.task(max_followups=1)
    def boss():
        ctx = rtq.current()
        return ctx.spawn(part.prepare("x", not ctx.handoff.notes)).result()

    task = boss.enqueue()
    sandbox.drain()
    old = app.get(task.steps()[0].result)
    task.cancel()
    task.retry("anew", from_step="part")
    sandbox.drain()
    assert (task.result(), old.info().state) == ("x", "cancelled")
    with pytest.raises(rtq.InvalidState, match="was discarded"):
        old.retry()


@pytest.mark.parametrize("how", ["itself", "spawner", "after", "unknown", "unknown parent"])
def test_a_wait_that_could_never_end_is_refused(app, sandbox, part, how):
    @app.task(max_failures=1)
    def inner():
        ctx = rtq.current()
        if how in ("after", "unknown parent"):
            ctx.spawn(part.using(after="top" if how == "after" else "nobody").prepare(1))
        ctx.wait_for([app.get({"itself": ctx.id, "spawner": "top"}.get(how, "nobody"))])

    @app.task(id="top")
    def top():
        try:
            rtq.current().spawn(inner.prepare()).result()
        except rtq.TaskFailed as failed:
            return failed.info.error

    task = top.enqueue()
    sandbox.drain()
    assert task.result().startswith("TaskNotFound" if "unknown" in how else "InvalidState")


def test_a_result_can_time_out_and_be_awaited_again(app, sandbox, part):
    @app.task
    async def boss():
        subtask = await rtq.current().aspawn(part.using(id="p").prepare("x", True))
        with suppress(rtq.WaitTimeout):
            await subtask.aresult(timeout="1h")
        await subtask.asend("go")
        return await asyncio.gather(subtask.aresult(), subtask.aresult())

    task = boss.enqueue()
    sandbox.drain(skip_waits=True)
    assert task.result() == ["x", "x"]


def test_subtasks_inherit_the_tenant_and_a_sandbox_keeps_a_token_rate(app, sandbox):
    app.resource("tokens", rate="100/h")

    @app.task(needs={"tokens": 10})
    async def reader():
        await rtq.current().aused("tokens", 100)

    @app.task(tenant="acme")
    def boss():
        return len(rtq.current().wait_for([rtq.current().spawn(reader.prepare()) for _ in "ab"]))

    task = boss.enqueue()
    assert sandbox.drain() == 2
    assert [waits(app.get(info.id)) for info in app.list(tenant="acme", state="ready")] == [
        [("rate", "tokens")]
    ]
    sandbox.drain(skip_waits=True)
    assert task.result() == 2
