"""Steps inside steps wait in place, so they could wait for each other's slots."""

import asyncio

import pytest

import rtq
from tests.support import writes
from tests.support.waiting import outcomes


def test_one_of_two_crossed_steps_fails_and_the_next_attempt_completes(app, sandbox, calls):
    app.resource("*", concurrency=1)

    @app.task
    async def agent():
        ctx, both_began = rtq.current(), asyncio.Barrier(2)

        async def outer(other):
            if ctx.attempt == 1:
                await both_began.wait()
            await ctx.astep("inner", calls, other, needs=[other], once=True)

        await asyncio.gather(*(ctx.astep("outer", outer, b, needs=[a]) for a, b in ("ab", "ba")))

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (outcomes(task), sorted(calls)) == (["error", "completed"], ["a", "b"])
    assert "deadlock: the step 'inner' needs a slot of" in task.info().attempts[0].error


@pytest.mark.parametrize("holder", ["task", "step"])
def test_only_the_step_that_closes_a_ring_is_refused(rig, holder):
    rig.resource("a", concurrency=2)
    rig.resource("b", concurrency=1)
    rig.resource("c", concurrency=1)

    def hold(name):
        claim = rig.one(rig.add(needs=[name] if holder == "task" else []))
        rig.write(claim, writes.start("outer", needs=name))
        return claim

    def ask(claim, name):
        return rig.write(claim, writes.start("inner", needs=name, within="outer"))

    first_a, second_a, b, c = map(hold, "aabc")
    # The second holder of `a` is still free to end, which would let all the others go on.
    assert all("line" in ask(*each) for each in [(first_a, "b"), (b, "c"), (c, "a")])
    assert ask(second_a, "b")["refused"] == b"deadlock"
