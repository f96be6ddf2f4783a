"""A replay stops before it does what it may already have done, and a person or a build frees it."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field, make_dataclass
from types import SimpleNamespace
from uuid import UUID, uuid4

import pytest
from pydantic import Field, create_model

import rtq
from rtq._replay import divergence
from tests.support.rig import waits
from tests.support.waiting import outcomes


@pytest.fixture
def code(app, sandbox):
    """`code.deploy(function)` is a new build of the handler `code.agent`."""
    builds = map("build{}".format, itertools.count())

    def deploy(function, build=None):
        code.function = function
        sandbox.deploy(build or next(builds))

    agent = app.task(name="agent", backoff=0)(lambda: code.function(rtq.current()))
    code = SimpleNamespace(deploy=deploy, agent=agent)
    return code


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(divergence, "QUIET_SECONDS", 0.5)


def waiting(code, sandbox, function):
    code.deploy(function, "first")
    task = code.agent.enqueue()
    sandbox.drain()
    assert outcomes(task)[-1] == "suspended"
    return task


def held_after(code, sandbox, task, function):
    code.deploy(function)
    task.approve()
    sandbox.drain(skip_waits=True)
    info = task.info()
    assert (info.state, info.failures, info.deferrals) == ("pending", 0, 0), info.attempts
    assert waits(task) == [("fix", info.hold.cause)]
    return info.hold


def test_a_timestamp_charges_once_and_one_reuse_lasts(code, sandbox, calls):
    clock = itertools.count()

    def charge(order, at):
        return calls(order)

    def agent(ctx):
        ctx.step("charge", charge, "order-1", next(clock))
        for _ in range(3):
            ctx.sleep(60)

    task = waiting(code, sandbox, agent)
    sandbox.drain(skip_waits=True)
    assert task.info().hold.problem == (
        "The handler called the step 'charge', but its argument `at` differs from the stored "
        "step 'charge' (number 1)."
    )
    task.retry(reuse=True)
    sandbox.drain(skip_waits=True)
    assert (task.info().state, calls) == ("completed", ["order-1"])


def publisher(calls, prompt="v1", name="draft", key=None, before=None):
    def agent(ctx):
        if before:
            before(ctx)
        draft = ctx.step(name, lambda prompt: calls(f"draft {prompt}"), prompt, key=key)
        return ctx.ask("Publish?") and ctx.step("publish", calls, draft)

    return agent


@pytest.mark.parametrize(
    "edit", [{"prompt": "v2"}, {"name": "write"}, {"name": "w", "prompt": "v2"}]
)
@pytest.mark.parametrize("way_out", ["rollback", "reuse"])
def test_an_edit_holds_and_the_approved_draft_is_published(code, sandbox, calls, edit, way_out):
    task = waiting(code, sandbox, publisher(calls))
    assert held_after(code, sandbox, task, publisher(calls, **edit)).can_choose
    assert sandbox.drain() == 0  # Each build tries once.
    task.retry(reuse=True) if way_out == "reuse" else code.deploy(publisher(calls), "first")
    sandbox.drain()
    assert (task.result(), calls) == ("draft v1", ["draft v1"] * 2)


def test_a_reuse_does_not_cover_the_next_edit(code, sandbox, calls):
    def version(prompt):
        return lambda ctx: [ctx.step("draft", calls, prompt), ctx.ask("A?"), ctx.ask("B?")][0]

    task = waiting(code, sandbox, version("v1"))
    held_after(code, sandbox, task, version("v2"))
    task.retry(reuse=True)
    sandbox.drain()
    held_after(code, sandbox, task, version("v3"))
    assert calls == ["v1"]


@pytest.mark.parametrize("had_a_key", [True, False])
def test_with_a_key_arguments_may_change(code, sandbox, calls, had_a_key):
    task = waiting(code, sandbox, publisher(calls, key=1 if had_a_key else None))
    code.deploy(publisher(calls, key=1))
    task.cancel()
    task.retry()  # A replay, in which the stored step gains the key.
    sandbox.drain()
    code.deploy(publisher(calls, "v2", key=1))
    task.approve()
    sandbox.drain()
    assert (task.result(), task.steps()[-1].key) == ("draft v1", None)


@pytest.mark.parametrize("length", [1, 20])
def test_a_key_may_be_taken_away_again(code, sandbox, calls, length):
    task = waiting(code, sandbox, publisher(calls, ["v1"] * length, key=1))
    code.deploy(publisher(calls, ["v1"] * length))
    task.approve()
    sandbox.drain()
    assert calls == [task.result()] * 2


@pytest.mark.parametrize("edit", [{"key": 2}, {"name": "write", "key": 1}, {"prompt": "v2"}])
def test_a_keyed_step_blocks_what_may_be_itself(code, sandbox, calls, edit):
    task = waiting(code, sandbox, publisher(calls, key=1))
    held_after(code, sandbox, task, publisher(calls, **edit))
    assert calls == ["draft v1"]


def test_an_inserted_step_holds_and_runs_as_new(code, sandbox, calls):
    task = waiting(code, sandbox, publisher(calls))
    edited = publisher(calls, before=lambda ctx: ctx.step("audit", calls, "audit"))
    assert "renamed, inserted or removed" in held_after(code, sandbox, task, edited).problem
    task.retry(as_new=True)
    sandbox.drain()
    assert (task.result(), calls) == ("draft v1", ["draft v1", "audit", "draft v1"])


def test_reusing_for_an_inserted_step_still_repeats_nothing(code, sandbox, calls):
    task = waiting(code, sandbox, publisher(calls))
    edited = publisher(calls, before=lambda ctx: ctx.step("audit", calls, "audit"))
    held_after(code, sandbox, task, edited)
    task.retry(reuse=True)
    sandbox.drain()
    assert "--as-new" in task.info().hold.problem
    task.retry(as_new=True)
    sandbox.drain()
    assert (task.result(), calls) == ("draft v1", ["draft v1", "audit", "draft v1"])


def test_reusing_for_an_inserted_step_repeats_no_step_that_was_edited_too(code, sandbox, calls):
    task = waiting(code, sandbox, publisher(calls))
    edited = publisher(calls, "v2", before=lambda ctx: ctx.step("audit", calls, "audit"))
    held_after(code, sandbox, task, edited)
    for choice, words in [("reuse", "which may be it"), ("reuse", "'audit', which is not stored")]:
        task.retry(**{choice: True})
        sandbox.drain()
        assert words in task.info().hold.problem
    task.retry(as_new=True)
    sandbox.drain()
    assert (task.result(), calls) == ("draft v1", ["draft v1", "audit", "draft v1"])


def test_a_default_that_is_drawn_is_the_same_in_each_attempt(app, sandbox, calls):
    charge = create_model("Charge", cents=int, id=(UUID, Field(default_factory=uuid4)))

    @app.task
    def pay(charge: charge):
        calls(charge.id)
        rtq.current().sleep(60)

    pay.enqueue({"cents": 4})
    sandbox.drain(skip_waits=True)
    assert (len(calls), len(set(calls))) == (3, 1)


def test_a_step_inserted_before_keyed_ones_hides_no_later_rename(code, sandbox, calls):
    def version(*names):
        return lambda ctx: [
            *(ctx.step(n, calls, n[0], key=n[0]) for n in names),
            ctx.ask("?", key=1),
        ]

    task = waiting(code, sandbox, version("charge"))
    code.deploy(version("audit", "charge"))
    task.cancel()
    task.retry()
    sandbox.drain()
    held_after(code, sandbox, task, version("audit", "collect"))
    assert calls == ["c", "a"]


def test_changed_guards_an_inserted_step(code, sandbox, calls):
    def audit(ctx):
        for _ in range(2):
            if ctx.changed("audit"):
                ctx.step("audit", calls, ctx.id)

    old = waiting(code, sandbox, publisher(calls))
    code.deploy(publisher(calls, before=audit))
    new = code.agent.enqueue()
    sandbox.drain()
    for task in (old, new):
        task.approve()
    sandbox.drain()
    assert (old.result(), new.result()) == ("draft v1",) * 2
    assert (calls.count(old.id), calls.count(new.id)) == (0, 2)
    assert [s.result for t in (old, new) for s in t.steps() if s.kind == "changed"] == [False, True]


def test_old_code_is_held_by_a_guard_that_was_true(code, sandbox, calls):
    task = waiting(code, sandbox, lambda ctx: (ctx.changed("v2"), ctx.ask("Go?", key=1)))
    held_after(code, sandbox, task, lambda ctx: ctx.step("old", calls))
    assert calls == []


def test_steps_may_be_reordered_or_removed(code, sandbox, calls):
    def version(names):
        return lambda ctx: [ctx.step(n, calls, n) if n != "?" else ctx.ask(n).note for n in names]

    task = waiting(code, sandbox, version("abc?"))
    code.deploy(version("ca?d"))
    task.approve("yes")
    sandbox.drain()
    assert (task.result(), calls) == (["c", "a", "yes", "d"], [*"abcd"])


@pytest.mark.parametrize("kind", ["dataclass", "model"])
def test_an_argument_may_gain_a_field_with_a_default(code, sandbox, calls, kind):
    def version(**more):
        if kind == "model":
            order = create_model("Order", id=int, **{n: (str, v) for n, v in more.items()})(id=7)
        else:
            fields = [(name, str, field(default=value)) for name, value in more.items()]
            order = make_dataclass("Order", ["id", *fields])(7)
        return lambda ctx: [ctx.step("charge", lambda o: calls(o.id), order), ctx.ask("?").note]

    task = waiting(code, sandbox, version())
    code.deploy(version(currency="EUR"))
    task.approve()
    sandbox.drain()
    assert (task.result(), calls) == ([7, None], [7])


def test_a_result_whose_field_was_renamed_holds(code, sandbox):
    def version(name):
        receipt = create_model("Receipt", **{name: (int, 0)})

        def agent(ctx):
            paid = ctx.step("charge", lambda: receipt(**{name: 500}), returns=receipt)
            return ctx.ask("Refund?") and getattr(paid, name)

        return agent

    task = waiting(code, sandbox, version("amount"))
    hold = held_after(code, sandbox, task, version("cents"))
    assert ("amount" in hold.problem, hold.can_choose) == (True, False)
    code.deploy(version("amount"))
    sandbox.drain()
    assert task.result() == 500


def test_arguments_that_no_longer_fit_hold_a_task_that_never_started(app, sandbox):
    def declare(**fields):
        order = create_model("Order", **fields)
        app._registry.handlers.pop("ship", None)

        @app.task
        def ship(order: order):
            return order.model_dump()

        return ship, order

    ship, order = declare(street=(str, ""))
    task = ship.enqueue(order(street="Main"))
    declare(address=(str, ""))
    sandbox.drain()
    assert "street" in task.info().hold.problem
    declare(street=(str, ""))
    sandbox.deploy("rollback")
    sandbox.drain()
    assert task.result() == {"street": "Main"}


def test_a_changed_step_whose_inner_step_is_stored_holds(code, sandbox, calls):
    def version(order):
        def pay(order):
            rtq.current().step("charge", calls, "charge")
            return rtq.current().step("receipt", calls, order)

        return lambda ctx: ctx.step("pay", pay, order)

    code.deploy(version("v1"))
    task = code.agent.enqueue()
    sandbox.lose_worker(after_steps=1)
    code.deploy(version("v2"))
    sandbox.drain()
    assert "argument `order`" in task.info().hold.problem
    task.retry(reuse=True)
    sandbox.drain()
    assert calls == ["charge", "v2"]


@pytest.mark.parametrize("how", ["gather", "pool", "threads"])
def test_reuse_gives_each_branch_its_own_result(code, sandbox, calls, impatient, how):
    def version(prompt):
        def write(item, prompt):
            return calls(f"{item} {prompt}")

        async def run(ctx):
            async def worker(items):
                for item in items:
                    await asyncio.sleep(0.01 * (item == 0) * (prompt == "v2"))
                    found[item] = await ctx.astep("write", write, item, prompt)

            found, shared = {}, iter(range(4))
            lists = [[n] for n in range(4)] if how == "gather" else [shared] * 2
            await asyncio.gather(*map(worker, lists))
            await ctx.aask("Go?")
            return [found[n] for n in range(4)]

        def in_threads(ctx):
            with ThreadPoolExecutor(4) as pool:
                found = list(pool.map(lambda n: ctx.step("write", write, n, prompt), range(4)))
            return ctx.ask("Go?") and found

        return in_threads if how == "threads" else run

    task = waiting(code, sandbox, version("v1"))
    held_after(code, sandbox, task, version("v2"))
    task.retry(reuse=True)
    sandbox.drain()
    assert task.result() == sorted(calls) == [f"{n} v1" for n in range(4)]


def asker(calls, question="Publish?", about="draft 1", key=None):
    def agent(ctx):
        return ctx.ask(question, about=about, key=key) and ctx.step("publish", calls, about)

    return agent


@pytest.mark.parametrize("edit", [{"question": "Post?"}, {"about": "2"}, {"about": "2", "key": 1}])
def test_a_changed_question_is_asked_anew(code, sandbox, calls, edit):
    task = waiting(code, sandbox, asker(calls, key=edit.get("key")))
    assert task.info().waiting_on[0].about == "draft 1"
    code.deploy(asker(calls, **edit))
    task.approve()
    sandbox.drain()
    assert (task.info().waiting_on[0].about, calls) == (edit.get("about", "draft 1"), [])
    task.approve()
    sandbox.drain()
    assert calls == [task.result()]


def test_a_question_with_a_key_may_be_reworded(code, sandbox, calls):
    task = waiting(code, sandbox, asker(calls, key="publish"))
    code.deploy(asker(calls, "Post?", key="publish"))
    task.approve()
    sandbox.drain()
    assert task.result() == "draft 1"


def test_a_rollback_goes_on_from_the_answer_to_the_first_question(code, sandbox, calls):
    task = waiting(code, sandbox, asker(calls))
    code.deploy(asker(calls, "Post?"))
    task.approve()
    sandbox.drain()
    code.deploy(asker(calls), "first")
    task.reject()  # The later answer stands in the way.
    sandbox.drain()
    assert (task.info().hold is not None, calls) == (True, [])


def test_a_second_change_of_a_question_in_a_row_holds(code, sandbox, calls):
    clock = itertools.count()
    task = waiting(code, sandbox, lambda ctx: asker(calls, about=next(clock))(ctx))
    for _ in range(2):
        task.approve()
        sandbox.drain()
    assert "may differ at every attempt" in task.info().hold.problem
    assert calls == []


def test_a_later_step_blocks_a_changed_question(code, sandbox, calls):
    def version(question):
        return lambda ctx: [asker(calls, question)(ctx), ctx.ask("Again?").note]

    task = waiting(code, sandbox, version("Publish?"))
    task.approve()
    sandbox.drain()
    held_after(code, sandbox, task, version("Post?"))
    task.retry(reuse=True)
    sandbox.drain()
    assert (task.result(), calls) == (["draft 1", None], ["draft 1"])


# These are never held while their code is unchanged.


def test_a_polling_loop_may_go_round_any_number_of_times(code, sandbox, calls):
    answers = iter([False, False, True, *[False] * 4, True, *[True] * 9])

    def agent(ctx):
        while not next(answers):
            ctx.sleep(60)
        ctx.step("go", calls, "go")
        ctx.sleep(60, name="after")

    code.deploy(agent)
    task = code.agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.info().state, calls) == ("completed", ["go"])


@pytest.mark.parametrize("in_threads", [False, True])
def test_a_loop_of_steps_with_steps_inside(code, sandbox, calls, in_threads):
    def agent(ctx):
        def outer(turn):
            with ThreadPoolExecutor(1) as pool:
                run = pool.map if in_threads else map
                return list(run(lambda n: ctx.step("inner", calls, [turn, n]), range(2)))

        for turn in range(3):
            ctx.step("outer", outer, turn)
            ctx.sleep(60)

    code.deploy(agent)
    task = code.agent.enqueue()
    sandbox.lose_worker(after_steps=1)
    sandbox.drain(skip_waits=True)
    assert (task.info().state, len(calls)) == ("completed", 6)


def test_a_keyed_loop_over_rows_that_vanish(code, sandbox, calls):
    rows = [1, 2, 3]

    def agent(ctx):
        for row in list(rows):
            ctx.step("charge", calls, row, key=row)
            ctx.sleep(60, name=str(row))
            ctx.step("close", rows.remove, row, key=row)

    code.deploy(agent)
    task = code.agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.info().state, calls, rows) == ("completed", [1, 2, 3], [])


def test_a_branch_that_starts_late_still_meets_its_step(code, sandbox, calls):
    async def slow():
        await asyncio.sleep(0.3 * (rtq.current().attempt == 1))
        return calls("slow")

    async def agent(ctx):
        first = asyncio.ensure_future(ctx.astep("slow", slow))
        await asyncio.sleep(0.05)
        await asyncio.gather(first, ctx.astep("quick", calls, "quick"))

    code.deploy(agent)
    task = code.agent.enqueue()
    sandbox.lose_worker(after_steps=1)
    sandbox.drain()
    assert (task.info().state, calls) == ("completed", ["quick", "slow"])


@pytest.mark.parametrize("in_threads", [False, True])
def test_new_calls_may_fill_a_semaphore_ahead_of_stored_ones(
    code, sandbox, calls, impatient, in_threads
):
    async def on_a_loop(ctx):
        async def branch(n):
            await asyncio.sleep(0.01 * (n if ctx.attempt == 1 else 2 - n))
            async with semaphore:
                await ctx.astep("work", calls, n)

        semaphore = asyncio.Semaphore()
        await asyncio.gather(*map(branch, range(3)))

    def threaded(ctx):
        def branch(n):
            turns[n].wait()
            ctx.step("work", calls, n)
            turns[(n + 1) % 3].set()

        turns = [threading.Event() for _ in range(3)]
        with ThreadPoolExecutor(3) as pool:
            jobs = [pool.submit(branch, n) for n in range(3)]
            turns[0 if ctx.attempt == 1 else 2].set()
            try:
                jobs[0].result()
            except BaseException:
                for each in turns:
                    each.set()
                raise

    code.deploy(threaded if in_threads else on_a_loop)
    task = code.agent.enqueue()
    sandbox.lose_worker(after_steps=1)
    sandbox.drain()
    assert (task.info().state, sorted(calls)) == ("completed", [0, 1, 2])


def test_failed_items_do_not_fill_a_pool_of_threads_in_a_retry(code, sandbox, calls):
    def agent(ctx):
        def work(n):
            return calls(n) if n > 1 or ctx.attempt > 2 else 1 / 0

        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(ctx.step, "work", work, n) for n in range(5)]
        return [job.result() for job in jobs]

    code.deploy(agent)
    task = code.agent.enqueue()
    sandbox.drain()
    assert task.result() == sorted(calls) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("key", [True, "", "x" * 513, b"a", (1, 2), float("nan")])
def test_a_bad_key_is_refused(code, sandbox, key):
    code.deploy(lambda ctx: ctx.step("s", int, key=key))
    task = code.agent.using(max_failures=1).enqueue()
    sandbox.drain()
    assert "key must be a number, or text" in task.info().error


def test_with_a_key_arguments_need_not_be_data(code, sandbox):
    code.deploy(lambda ctx: [ctx.step("s", lambda _, n: n, object(), n, key=n) for n in (1, 2)])
    task = code.agent.enqueue()
    sandbox.lose_worker(after_steps=1)
    sandbox.drain()
    assert (task.result(), [step.key for step in task.steps()]) == ([1, 2], [1, 2])
