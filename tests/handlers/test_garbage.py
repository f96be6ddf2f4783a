"""A plain attempt leaves nothing for the garbage collector, which would slow a busy runner."""

import asyncio
import gc
import weakref

import rtq


def test_an_async_attempt_is_freed_as_it_ends(app, sandbox):
    contexts = []

    @app.task
    async def job():
        contexts.append(weakref.ref(rtq.current()))

    job.enqueue()
    gc.disable()
    try:
        asyncio.run(sandbox.adrain())
        assert [each() for each in contexts] == [None]
    finally:
        gc.enable()
