"""The handlers behind `rtq demo --web`. They only sleep, and their costs and errors are made up."""

import asyncio
import random
from pathlib import Path
from typing import Literal

import rtq

OUTAGE_FLAG = Path("search-is-down")
"""In the workers' folder. While it exists, so does the outage."""

_ANGLES = ("pricing", "competitors", "regulation", "security", "support")

app = rtq.App()
app.retention(completed="1h", failed="20m")
app.resource("llm", concurrency=6, rate="300/min", budget="500/hour")
app.resource("search-api", trips_on=ConnectionError, threshold=3, cooldown="20s", concurrency=4)
app.resource("repo:*", concurrency=1)


async def _think(about: str, seconds: float) -> str:
    ctx = rtq.current()
    ctx.progress(about)
    for doing in ("reading sources", "comparing notes", "writing it down"):
        ctx.emit(f"{about}: {doing}\n")
        await asyncio.sleep(seconds / 3 * random.uniform(0.5, 1.5))
    return f"{random.randint(3, 9)} points on {about}"


@app.task(queue="agents", needs=["llm"])
async def investigate(angle: str) -> str:
    """Look into one angle of a question."""
    return await rtq.current().astep("read", _think, angle, random.uniform(2, 9), cost=0.12)


@app.task(queue="agents", needs=["llm"], budget=5)
async def research(question: str, depth: Literal["quick", "thorough"] = "quick") -> str:
    """Plan, split the work among subtasks, and ask a person before publishing."""
    ctx = rtq.current()
    await ctx.astep("plan", _think, "a plan", 2, cost=0.4)
    angles = _ANGLES[: 3 if depth == "quick" else None]
    subtasks = [await ctx.aspawn(investigate.prepare(angle)) for angle in angles]
    findings = [await each.aresult() for each in await ctx.await_for(subtasks)]
    await ctx.astep("draft", _think, "the draft", 3, cost=0.65)
    try:
        answer = await ctx.aask(f"Publish the report on “{question}”?", timeout="5m")
    except rtq.WaitTimeout:
        return "Nobody answered."
    if not answer:
        return "Not published."
    await ctx.astep("polish", _think, "the final text", 3, cost=0.3)
    return f"Published: {'; '.join(findings)}."


@app.task(queue="agents", needs=["llm"], backoff="1s", max_failures=2)
async def answer_ticket(ticket: int) -> str:
    """Draft a reply. A few threads are too long for the model."""
    if ticket % 29 == 0:
        raise OverflowError(f"the prompt has {200_000 + ticket:,} tokens, which is too many")
    return await rtq.current().astep("reply", _think, f"ticket {ticket}", 4, cost=0.05)


@app.task(queue="ingest", needs=["search-api"], backoff="1s")
async def fetch_page(url: str) -> int:
    """Fetch a page through an API that is down now and then."""
    await asyncio.sleep(random.uniform(0.2, 1))
    if OUTAGE_FLAG.exists():
        raise ConnectionError("503 Service Unavailable")
    return random.randint(2_000, 90_000)


@app.task(queue="ingest", backoff="500ms")
async def parse_invoice(number: int) -> dict[str, object]:
    """Read an invoice's total. Some have none, and some are locked."""
    print(f"opening invoice-{number}.pdf")
    await asyncio.sleep(random.uniform(0.2, 1.2))
    if number % 47 == 0:
        raise ValueError(f"invoice-{number}.pdf has no total")
    if number % 113 == 0:
        raise PermissionError(f"invoice-{number}.pdf is locked with a password")
    return {"total": round(random.uniform(20, 900), 2), "currency": "EUR"}


@app.task(queue="ingest", priority=-1)
async def embed(shard: int) -> int:
    await asyncio.sleep(random.uniform(0.5, 2))
    await rtq.current().aspend(0.01)
    return shard


@app.task(queue="ingest")
async def swap_index() -> str:
    return "The new index is live."


@app.task(queue="ingest")
async def reindex(shards: int = 120) -> None:
    """Fan out over the shards, and join."""
    parts = [embed.prepare(shard) for shard in range(shards)]
    for call in (*parts, swap_index.using(after=parts).prepare()):
        rtq.current().then(call)


@app.task(queue="agents", needs=["llm"], budget=1)
async def fix_bug(issue: int) -> str:
    """Try patches until the tests pass. The hard ones pass their budget first."""
    for attempt in range(1, 3 + issue % 2 * 2):
        await rtq.current().astep("patch", _think, f"patch {attempt}", 2, cost=0.3)
    return f"Opened a pull request for issue {issue}."


@app.task(approval=True, needs=["repo:shop"])
async def deploy(version: str, canary: bool = True) -> str:
    """Ship a release, once a person has approved."""
    await asyncio.sleep(3)
    return f"{version} is live" + (" for 5% of users." if canary else ".")


@app.task
async def send_receipt(order: int) -> None:
    await asyncio.sleep(random.uniform(0.1, 0.6))


@app.task
async def send_digest() -> str:
    await asyncio.sleep(1)
    return "Sent."


app.schedule("digest", send_digest.prepare(), every="1m")
app.schedule("nightly-reindex", reindex.prepare(), cron="0 3 * * *")
