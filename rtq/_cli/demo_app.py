"""The handlers that `rtq demo` runs."""

import time
from pathlib import Path

import rtq

app = rtq.App()
app.resource("llm", trips_on=ConnectionError, threshold=3, cooldown="2s")


@app.task(backoff="200ms")
def parse_invoice(name: str) -> None:
    raise ValueError(f"{name} has no total")


@app.task(needs=["llm"], backoff=0)
def summarise(outage_flag: str, page: int) -> str:
    time.sleep(0.3)
    if Path(outage_flag).exists():
        raise ConnectionError("503 Service Unavailable")
    return f"page {page}, summarised"


@app.task
def fetch(repo: str) -> list[int]:
    return [17, 42]


@app.task
def triage() -> str:
    ctx = rtq.current()
    (bugs,) = (parent.result for parent in ctx.parents.values())
    for bug in bugs:
        ctx.then(fix.prepare(bug))
    return f"{len(bugs)} bugs"


@app.task
def fix(bug: int) -> str:
    return f"fixed #{bug}"


@app.task(backoff=0)
def migrate(steps: int) -> str:
    ctx = rtq.current()
    done = ctx.handoff.checkpoint or 0
    for step in range(done + 1, steps + 1):
        time.sleep(0.4)
        ctx.checkpoint(step)
    return f"resumed after step {done}, finished step {steps}"
