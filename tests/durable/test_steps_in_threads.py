"""A step that is tried again has called other steps from threads, which do not know of it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import rtq
from tests.durable.test_step_retries import failing
from tests.support.waiting import outcomes


@pytest.mark.parametrize("is_shared", [False, True], ids=["new pool", "older pool"])
def test_the_next_try_replays_them(app, sandbox, calls, is_shared):
    own = failing(2)

    @app.task
    def agent():
        ctx = rtq.current()

        def pay(n):
            return [ctx.step("pay", calls, n, once=True, cost=1) for _ in range(2)]

        def outer():
            with nullcontext(shared) if is_shared else ThreadPoolExecutor(2) as pool:
                paid = list(pool.map(pay, range(3)))
            own()
            return paid

        with ThreadPoolExecutor(1) as shared:
            shared.submit(int).result()
            return ctx.step("outer", outer, max_failures=3, backoff=0)

    task = agent.enqueue()
    sandbox.drain()
    assert (task.result(), outcomes(task)) == ([[0, 0], [1, 1], [2, 2]], ["completed"])
    assert (sorted(calls), task.info().spent) == ([0, 0, 1, 1, 2, 2], 6)


def test_one_that_failed_runs_again_with_its_key_and_its_inner_steps(app, sandbox, calls):
    flaky, keys = failing(1), []

    @app.task
    async def agent():
        ctx, loop = rtq.current(), asyncio.get_running_loop()
        both_began = asyncio.Event()

        def send(n):
            keys.append((n, ctx.idempotency_key))
            ctx.step("prepare", calls, n)
            return flaky(n)

        async def outer(n):
            if n:
                both_began.set()
            await both_began.wait()
            return await loop.run_in_executor(None, ctx.step, "send", send, n)

        return await asyncio.gather(
            *(ctx.astep("outer", outer, n, max_failures=2, backoff=0) for n in range(2))
        )

    task = agent.enqueue()
    sandbox.drain()
    assert (task.result(), outcomes(task)) == ([0, 1], ["completed"])
    assert (sorted(calls), len(keys), len(set(keys))) == ([0, 1], 4, 2)


def test_a_thread_that_only_runs_beside_the_tries_makes_new_calls(app, sandbox, calls):
    own, turn = failing(1), threading.Barrier(2, timeout=30)

    @app.task
    def agent():
        ctx = rtq.current()

        def beside():
            for _ in range(2):
                turn.wait()
                ctx.step("tick", calls)
                turn.wait()

        def outer():
            turn.wait()
            turn.wait()
            own()

        with ThreadPoolExecutor(1) as pool:
            ticking = pool.submit(beside)
            ctx.step("outer", outer, max_failures=2, backoff=0)
            ticking.result()

    task = agent.enqueue()
    sandbox.drain(check_replay=False)
    assert (outcomes(task), len(calls)) == (["completed"], 2)
