"""An agent pipeline in Python: triage, parallel fixes, a question, a merge."""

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


def call_model(prompt: str) -> dict[str, Any]:
    try:
        with urllib.request.urlopen(f"{SERVICE}/ask", prompt.encode(), timeout=30) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        if error.code == 429:
            raise rtq.Outage("llm", retry_after=error.headers["Retry-After"]) from error
        raise


def think(name: str, prompt: str) -> Any:
    """As a step, the reply is stored with its cost, and no later attempt pays for it again."""
    return rtq.current().step(name, call_model, prompt, cost=lambda reply: reply["cost"])["answer"]


@app.task(needs=["llm"], backoff="1s", budget=5)
def triage(repo: str) -> list[str]:
    ctx = rtq.current()
    fixes = [ctx.spawn(fix.prepare(repo, bug)) for bug in think("triage", f"triage {repo}")]
    ctx.emit(f"fixing {len(fixes)} bugs\n")
    ctx.wait_for(fixes)  # The task holds no slot, and no share of "llm", while it waits.
    fixed = []
    for each in fixes:
        try:
            fixed.append(each.result())
        except rtq.TaskFailed as error:
            ctx.emit(f"giving up on bug #{error.info.args[1]}: {error.info.error}\n")
    answer = ctx.ask(f"Merge {len(fixed)} fixes into {repo}?", timeout="2d")
    if not answer:
        return [*fixed, f"not merged ({answer.note or 'no note'})"]
    merging = ctx.spawn(merge.using(needs=f"repo:{repo}").prepare(repo, answer.note))
    return [*fixed, merging.result()]


@app.task(needs=["llm"], backoff="1s", timeout="2h", stall_timeout="5m")
def fix(repo: str, bug: int) -> str:
    ctx = rtq.current()
    for step in STEPS:
        ctx.progress(step)
        ctx.emit(think(step, f"{step} {repo}#{bug}") + "\n")
    return f"fixed #{bug}"


@app.task
def merge(repo: str, note: str | None) -> str:
    return f"merged into {repo} ({note or 'no note'})"
