"""The handlers that `rtq demo` runs."""

import os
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


@app.task(queue="mail", backoff=0)
def send_receipt(order: int) -> None:
    if os.environ.get("RTQ_BUILD") == "v2":  # Stands in for a bug that only this build has.
        raise KeyError("sender")


def _model(bill: str, prompt: str, seconds: float = 0.1) -> str:
    """Stands in for a paid API. It records each call in a file, so the demo can count them."""
    time.sleep(seconds)
    with Path(bill).open("a") as file:
        print(prompt, file=file)
    return f"{prompt}: done"


@app.task
def investigate(bill: str, topic: str) -> str:
    return rtq.current().step("search", _model, bill, topic, 0.5, cost=0.25)


@app.task(backoff=0, budget=5)
def research(bill: str) -> str:
    ctx = rtq.current()
    ctx.step("plan", _model, bill, "plan", cost=1)
    if ctx.attempt == 1:
        time.sleep(60)  # The demo kills its worker here.
    subtasks = [ctx.spawn(investigate.prepare(bill, topic)) for topic in ("price", "risk", "law")]
    findings = [each.result() for each in ctx.wait_for(subtasks)]
    if not (answer := ctx.ask(f"Publish {len(findings)} findings?")):
        return "not published"
    ctx.step("write", _model, bill, "write", cost=0.5)
    return f"published ({answer.note})"
