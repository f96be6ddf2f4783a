"""The sandbox replays each durable handler that completes."""

import asyncio
import itertools

import pytest

import rtq
import rtq.testing

MISTAKES = {
    "argument `at` differs": lambda ctx, run, now: ctx.step("charge", lambda at: run(), now),
    "It would make the step 'charge' anew": lambda ctx, run, now: ctx.step("charge", run, key=now),
    r"It would return \[None, 1\], and not \[None, 0\]": lambda ctx, run, now: [
        ctx.step("charge", run),
        now,
    ],
    "It would end as error: ZeroDivisionError": lambda ctx, run, now: (
        ctx.step("charge", run) or 1 / (now - 1)
    ),
}


@pytest.mark.parametrize("words", MISTAKES)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_mistake_shows_in_the_first_test(app, sandbox, calls, words, is_async):
    clock = itertools.count()
    agent = app.task(name="agent")(lambda: MISTAKES[words](rtq.current(), calls, next(clock)))
    task = agent.enqueue()
    with pytest.raises(rtq.InvalidState, match=words):
        asyncio.run(sandbox.adrain()) if is_async else sandbox.drain()
    assert (task.info().state, len(calls), len(task.steps())) == ("completed", 1, 1)


def test_the_replay_has_no_effect(app, sandbox, capsys):
    other = app.task(name="other")(lambda: None)

    @app.task
    def agent():
        ctx = rtq.current()
        turns = (ctx.handoff.checkpoint or 0) + 1
        ctx.checkpoint(turns)
        ctx.spend(1)
        ctx.emit("once")
        print("once")
        ctx.then(other.prepare())
        return [turns, other.enqueue().id, ctx.step("work", int, cost=1)]

    task = agent.enqueue()
    assert sandbox.drain() == 3
    assert (task.info().spent, capsys.readouterr().out) == (2, "once\n")
    assert "".join(entry.value or "" for entry in list(task.stream())[1:]) == "onceonce\n"


def test_a_handler_with_no_calls_runs_once(app, sandbox, calls):
    app.task(name="plain")(lambda: calls(rtq.current().spend(1))).enqueue()
    sandbox.drain()
    assert len(calls) == 1


def test_it_can_be_turned_off(app, rtq_sandbox):
    sandbox, clock = rtq_sandbox(app, check_replay=False), itertools.count()
    task = app.task(name="agent")(lambda: rtq.current().step("s", int, next(clock))).enqueue()
    sandbox.drain()
    assert (task.result(), next(clock)) == (0, 1)
