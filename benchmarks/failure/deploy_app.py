"""The app of the cases in deploys.py. Its handler has a bug on the build "bad".

$FAILURE_POLICY is "hold", or "plain" for `hold_after=None`. Calls are logged as in app.py.
"""

import asyncio
import os
import time
from pathlib import Path

import rtq

IS_BAD = os.environ.get("RTQ_BUILD") == "bad"

app = rtq.App()
_log = (Path(os.environ["FAILURE_FOLDER"]) / "calls").open("a", buffering=1)


@app.task(hold_after=20 if os.environ["FAILURE_POLICY"] == "hold" else None, backoff="100ms")
async def mail(seconds: float) -> None:
    _log.write(f"{'wasted' if IS_BAD else 'began'} {time.time()}\n")
    if IS_BAD:
        raise KeyError("sender")
    await asyncio.sleep(seconds)
    _log.write(f"served {time.time()}\n")
