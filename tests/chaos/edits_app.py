"""The app of edits.py."""

import asyncio

import rtq

app = rtq.App()


@app.task(debounce=0.2, max_debounce=0.6, max_failures=100, backoff=0.05)
async def index(document, edit):
    await asyncio.sleep(0.3)


@app.task(max_failures=100, backoff=0.05)
async def tick(): ...


app.schedule("in-code", tick.prepare(), every=1, overlap=True)
