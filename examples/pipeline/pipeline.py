"""An agent pipeline in Python: triage, parallel fixes, an approval, a report."""

import json
import os
import urllib.error
import urllib.request
from typing import Any

import rtq

SERVICE = os.environ.get("SERVICE_URL", "http://127.0.0.1:8700")
STEPS = ["reproduce", "diagnose", "patch", "test"]


def is_outage(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code >= 500
    return isinstance(error, OSError)


app = rtq.App()
app.resource("llm", trips_on=is_outage, threshold=3, cooldown="1s", max_cooldown="5s", rate="8/s")
app.resource("repo:*", concurrency=1)


def ask(prompt: str) -> Any:
    try:
        with urllib.request.urlopen(f"{SERVICE}/ask", prompt.encode(), timeout=30) as response:
            reply = json.load(response)
    except urllib.error.HTTPError as error:
        if error.code == 429:
            raise rtq.Outage("llm", retry_after=error.headers["Retry-After"]) from error
        raise
    rtq.current().spend(reply["cost"])
    return reply["answer"]


@app.task(needs=["llm"], backoff="1s", budget=5)
def triage(repo: str) -> dict[str, str]:
    ctx = rtq.current()
    fixes = [ctx.then(fix.prepare(repo, bug)) for bug in ask(f"triage {repo}")]
    gate = ctx.then(merge.using(after=fixes, approval=True, needs=f"repo:{repo}").prepare(repo))
    last = ctx.then(report.using(after=[*fixes, gate], on_parent_failure="run").prepare(repo))
    return {"approve": gate.id, "report": last.id}


@app.task(needs=["llm"], backoff="1s", timeout="2h", stall_timeout="5m")
def fix(repo: str, bug: int) -> str:
    ctx = rtq.current()
    done = ctx.handoff.checkpoint or 0
    for number, step in enumerate(STEPS[done:], done + 1):
        ctx.progress(step)
        ask(f"{step} {repo}#{bug}\n{ctx.handoff}")
        ctx.checkpoint(number)
    return f"fixed #{bug}"


@app.task
def merge(repo: str) -> str:
    return f"merged into {repo} ({'; '.join(rtq.current().handoff.notes) or 'no note'})"


@app.task
def report(repo: str) -> list[str]:
    parents = rtq.current().parents.values()
    return [parent.result or f"{parent.name} {parent.state}" for parent in parents]
