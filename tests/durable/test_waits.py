"""Suspension, signals, questions and sleeps."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import rtq
from tests.support.rig import waits
from tests.support.waiting import outcomes


def test_a_suspended_task_holds_nothing_and_is_charged_nothing(app, sandbox):
    app.resource("llm", concurrency=1)

    @app.task(needs="llm", max_deferrals=0, max_failures=1)
    def agent():
        return [rtq.current().receive("hook").value for _ in range(2)]

    tasks = [agent.enqueue() for _ in range(3)]
    assert sandbox.drain(skip_waits=True) == 3
    for task in tasks:
        assert (task.info().state, waits(task)) == ("pending", [("signal", "hook")])
    for value in (1, 2):
        tasks[1].send("hook", value)
        assert sandbox.drain() == 1
    assert tasks[1].result() == [1, 2]
    assert outcomes(tasks[1]) == ["suspended", "suspended", "completed"]


def test_early_signals_are_kept_in_order_and_a_repeated_key_is_dropped(app, sandbox):
    @app.task
    def agent():
        ctx = rtq.current()
        found = [ctx.receive("b"), *(ctx.receive("a", "c") for _ in range(3))]
        return [[signal.name, signal.value] for signal in found]

    task = agent.enqueue()
    for name, value, key in [("c", 1, "k"), ("c", 9, "k"), ("a", 2, None), ("b", None, None)]:
        task.send(name, value, key=key)
    task.send("c", b"\n\n")
    assert sandbox.drain() == 1
    assert task.result() == [["b", None], ["c", 1], ["a", 2], ["c", b"\n\n"]]
    task.send("c", 1, key="k")  # As a webhook that is delivered again.
    with pytest.raises(rtq.InvalidState, match="is completed, so it receives no signal"):
        task.send("c")
    with pytest.raises(rtq.TaskNotFound):
        app.get("nobody").send("c")


def test_another_signal_does_not_wake_the_task(app, sandbox):
    task = app.task(name="agent")(lambda: rtq.current().receive("a").name).enqueue()
    sandbox.drain()
    task.send("b")
    assert sandbox.drain() == 0


def test_unread_signals_are_bounded(app, sandbox):
    task = app.task(name="agent")(lambda: None).enqueue()
    for _ in range(67):
        task.send("big", b"x" * 1_000_000)
    with pytest.raises(rtq.InvalidState, match="unread signals"):
        task.send("big", b"x" * 1_000_000)


@pytest.mark.parametrize("in_time", [True, False])
def test_a_signal_and_its_timeout_never_both_win(app, sandbox, in_time):
    @app.task
    def agent():
        ctx, first = rtq.current(), "timed out"
        with suppress(TimeoutError):
            first = ctx.receive("hook", timeout="1h").value
        ctx.sleep(1)
        return [first, ctx.receive("hook").value]

    task = agent.enqueue()
    sandbox.drain()
    assert task.info().waiting_on[0].until > sandbox.now
    sandbox.advance("59m" if in_time else "61m")
    task.send("hook", 1)
    task.send("hook", 2)
    sandbox.advance("1d")
    sandbox.drain(skip_waits=True)
    assert task.result() == ([1, 2] if in_time else ["timed out", 1])


def test_a_timeout_that_escapes_fails_at_once_and_a_retry_waits_anew(app, sandbox):
    app.resource("llm", trips_on=TimeoutError, threshold=1)

    @app.task(needs="llm")
    def agent():
        return rtq.current().receive("hook", timeout="1h").value

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.info().reason, app.breaker("llm").state) == ("fatal", "closed")
    assert task.info().error == "WaitTimeout: no signal hook came in time"
    task.retry()
    sandbox.drain()
    task.send("hook", 7)
    sandbox.drain()
    assert task.result() == 7


def test_a_sleep_keeps_its_first_deadline(app, sandbox):
    @app.task
    async def agent():
        ctx = rtq.current()
        await asyncio.gather(ctx.asleep("1h", name="nap"), ctx.areceive("poke"))

    task = agent.enqueue()
    sandbox.drain()
    assert sorted(waits(task)) == [("signal", "poke"), ("sleep", "nap")]
    sandbox.advance("59m")
    task.send("poke")
    sandbox.drain()
    assert waits(task) == [("sleep", "nap")]
    sandbox.advance("1m")
    sandbox.drain()
    assert task.info().state == "completed"


@pytest.mark.parametrize("swallow", ["return", "raise", "gather"])
def test_no_except_clause_turns_a_suspension_into_anything_else(app, sandbox, calls, swallow):
    other = app.task(name="other")(lambda: rtq.current().receive("never"))
    peer = other.using(delay="1d").enqueue()

    @app.task
    async def agent():
        ctx = rtq.current()
        if swallow == "gather":
            return sum(await asyncio.gather(ctx.areceive("a"), return_exceptions=True))
        try:
            await ctx.areceive("a")
        except BaseException:
            for call in (
                lambda: ctx.step("late", calls),
                lambda: ctx.spawn(other.prepare()),
                lambda: ctx.sleep(0),
                lambda: peer.send("never"),
            ):
                with pytest.raises(rtq.Suspended):
                    call()
            calls("refused")
            return 1 / (swallow == "return")

    task = agent.enqueue()
    sandbox.drain()
    assert (outcomes(task), len(task.steps())) == (["suspended"], 1)
    assert calls == ["refused"] * (swallow != "gather")


@pytest.mark.parametrize("how", ["gather", "group", "threads"])
def test_other_branches_go_on_until_all_wait_and_any_wait_wakes(app, sandbox, calls, how):
    async def slow(n):
        await asyncio.sleep(0.02)
        return calls(n)

    async def work(ctx):
        for n in range(3):
            await asyncio.gather(asyncio.gather(ctx.astep("work", slow, n)))

    async def listen(ctx, name):
        await ctx.areceive(name)
        await ctx.astep("heard", calls, name)

    @app.task
    async def agent():
        ctx = rtq.current()
        branches = [listen(ctx, "a"), work(ctx), listen(ctx, "b")]
        if how == "gather":
            await asyncio.gather(*branches)
        else:
            async with asyncio.TaskGroup() as group:
                for branch in branches:
                    group.create_task(branch)

    @app.task
    def threaded():
        ctx = rtq.current()
        with ThreadPoolExecutor(3) as pool:
            jobs = [pool.submit(lambda: [ctx.step("work", calls, n) for n in range(3)])]
            for name in "ab":
                jobs.append(
                    pool.submit(lambda n: ctx.step("heard", calls, ctx.receive(n).name), name)
                )
        for job in jobs:
            job.result()

    task = (threaded if how == "threads" else agent).enqueue()
    sandbox.drain()
    assert calls == [0, 1, 2]
    for name in "ba":
        task.send(name)
        assert (sandbox.drain(), calls[-1]) == (1, name)
    assert (task.info().state, len(calls)) == ("completed", 5)


def test_a_wait_ends_while_another_branch_still_works(app, sandbox):
    @app.task
    async def agent():
        ctx, heard = rtq.current(), asyncio.Event()

        async def work():
            await asyncio.sleep(0.01)
            await app.get(ctx.id).asend("stop")
            await heard.wait()

        async def listen():
            await ctx.areceive("stop")
            heard.set()

        await asyncio.gather(listen(), ctx.astep("work", work))

    task = agent.enqueue()
    sandbox.drain()
    assert outcomes(task) == ["completed"]


def test_a_race_of_waits_is_durable_and_the_loser_gives_its_signal_back(app, sandbox):
    @app.task
    async def agent():
        ctx = rtq.current()
        rivals = [asyncio.ensure_future(ctx.areceive(name)) for name in "ab"]
        (winner,), (loser,) = await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await ctx.asleep(60)
        return [winner.result().name, (await ctx.areceive("a", "b")).name]

    both, late = agent.enqueue(), agent.enqueue()
    for task, name in [(both, "a"), (both, "b"), (late, "b")]:
        task.send(name)
    sandbox.drain()
    late.send("a")
    sandbox.drain(skip_waits=True)
    assert (both.result(), late.result()) == (["a", "b"], ["b", "a"])


def test_returning_without_a_wait_that_was_begun_is_fatal(app, sandbox):
    @app.task
    async def agent():
        rivals = [asyncio.ensure_future(rtq.current().areceive(name)) for name in "ab"]
        _, (loser,) = await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
        loser.add_done_callback(lambda each: each.cancelled() or each.exception())

    task = agent.enqueue()
    task.send("a")
    sandbox.drain()
    assert (task.info().reason, "await it, or cancel it" in task.info().error) == ("fatal", True)


def test_code_can_change_under_a_waiting_task(app, sandbox):
    wanted = ["old"]
    task = app.task(name="agent")(lambda: rtq.current().receive(*wanted).value).enqueue()
    sandbox.drain()
    wanted.append("new")
    task.send("old", 1)
    sandbox.drain()
    assert task.result() == 1


@pytest.mark.parametrize("concurrent", [False, True])
def test_effects_before_a_wait_happen_once(app, sandbox, capsys, concurrent):
    @app.task
    def inbox():
        found = []
        with suppress(rtq.WaitTimeout):
            while True:
                found.append(rtq.current().receive("news", timeout="1h").value)
        return found

    async def branch(ctx, name):
        for round in range(3):
            await ctx.aspend(1)
            await peer.asend("news", f"{name}{round}")
            ctx.emit(f"{name}{round}")
            print(f"{name}{round}")
            await ctx.areceive(name)

    @app.task
    async def agent():
        ctx = rtq.current()
        print(f"attempt {ctx.attempt}")
        await (
            asyncio.gather(branch(ctx, "a"), branch(ctx, "b")) if concurrent else branch(ctx, "a")
        )

    peer, task = inbox.enqueue(), agent.enqueue()
    for name in "abbaab" if concurrent else "aaa":
        sandbox.drain()
        task.send(name)
    sandbox.drain(skip_waits=True)
    expected = ["a0", "a1", "a2", "b0", "b1", "b2"][: 3 + 3 * concurrent]
    assert (task.info().spent, sorted(peer.result())) == (len(expected), expected)
    assert sorted(e.value for e in task.stream() if e.kind == "emit") == expected
    printed = "".join(e.value for e in task.stream() if e.kind == "output")
    assert printed == capsys.readouterr().out
    assert sorted(printed.splitlines()) == sorted([*expected, "attempt 1"])


def test_a_spend_after_the_last_wait_counts_at_each_try(app, sandbox):
    @app.task(backoff=0)
    def agent():
        ctx = rtq.current()
        ctx.spend(1)
        ctx.sleep(60)
        ctx.spend(1)
        raise ValueError

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert task.info().spent == 4


def question_of(task):
    (wait,) = task.info().waiting_on
    assert wait.kind == "question"
    return wait


def test_questions_are_posed_one_at_a_time_and_a_stale_answer_is_refused(app, sandbox):
    @app.task
    async def agent():
        ctx = rtq.current()
        answers = await asyncio.gather(ctx.aask("Drop it?\nSure?"), ctx.aask("Drop it?\nSure?"))
        return [[bool(answer), answer.note] for answer in answers]

    task = agent.enqueue()
    with pytest.raises(rtq.InvalidState, match="asks no question"):
        task.approve()
    sandbox.drain()
    first = question_of(task)
    assert first.text == "Drop it?\nSure?"
    task.approve("yes", question=first.subject)
    with pytest.raises(rtq.InvalidState):
        task.approve("an early answer")
    sandbox.drain()
    with pytest.raises(rtq.InvalidState, match=f"but question {question_of(task).subject}"):
        task.approve(question=first.subject)
    task.reject()
    sandbox.drain()
    assert task.result() == [[True, "yes"], [False, None]]
    assert [action.kind for action in task.info().actions] == ["approve", "reject"]


def test_neither_an_approval_nor_a_retrys_note_answers_a_question(app, sandbox):
    task = app.task(name="agent", approval=True)(lambda: rtq.current().ask("Go?").note).enqueue()
    task.approve("may start")
    sandbox.drain()
    task.cancel()
    task.retry("a note")
    sandbox.drain()
    assert question_of(task).text == "Go?"


def test_a_late_answer_is_refused_and_a_retry_asks_anew(app, sandbox):
    task = app.task(name="agent")(lambda: rtq.current().ask("Go?", timeout="2d").note).enqueue()
    sandbox.drain()
    first = question_of(task).subject
    sandbox.advance("2d")
    with pytest.raises(rtq.InvalidState):
        task.approve()
    sandbox.drain()
    assert "nobody answered" in task.info().error
    task.retry()
    sandbox.drain()
    assert question_of(task).subject != first


def test_rejecting_a_plain_approval_cancels(app, sandbox):
    task = app.task(name="job", approval=True)(lambda: None).enqueue()
    task.reject("no")
    assert (task.info().state, task.info().actions[0].note) == ("cancelled", "no")


def test_an_attempt_that_is_over_sends_nothing(app, sandbox):
    peer = app.task(name="peer")(lambda: rtq.current().receive("news").name).enqueue()

    @app.task
    def agent():
        app.get(rtq.current().id).cancel()
        peer.send("news")

    agent.enqueue()
    sandbox.drain()
    assert waits(peer) == [("signal", "news")]


def test_a_suspension_of_several_branches_logs_nothing(app, sandbox, caplog):
    @app.task
    async def agent():
        await asyncio.wait([asyncio.ensure_future(rtq.current().areceive(name)) for name in "ab"])

    agent.enqueue()
    sandbox.drain()
    gc.collect()
    assert caplog.text == ""


def test_a_wait_that_is_cancelled_before_it_begins_leaves_nothing(app, sandbox):
    @app.task
    async def agent():
        with suppress(TimeoutError):
            await asyncio.wait_for(rtq.current().areceive("a"), 0)

    task = agent.enqueue()
    sandbox.drain()
    assert (task.info().state, task.steps()) == ("completed", [])
