"""An app that starts Playwright's sync driver when it first needs it, and keeps it."""

import asyncio
import functools
import os

from playwright.sync_api import sync_playwright

from tests.support.handlers import app


@functools.cache
def driver():
    return sync_playwright().start()


@app.task
def browse():
    driver().request.new_context().dispose()
    return os.getpid()


@app.task
def run_own_loop():
    asyncio.run(asyncio.sleep(0))


@app.task(mode="process")
async def alone():
    await asyncio.sleep(0)


if os.environ.get("IN_LIFESPAN"):

    @app.lifespan
    def playwright():
        driver()
        yield
        driver().stop()
