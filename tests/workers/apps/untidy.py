"""Handlers that leave something in their process."""

import os

from tests.support.handlers import app

hoarded = []


@app.task
def hoard(mebibytes):
    hoarded.append(b"x" * (mebibytes << 20))
    return os.getpid()


@app.task
async def ahoard(mebibytes):
    return hoard(mebibytes)
