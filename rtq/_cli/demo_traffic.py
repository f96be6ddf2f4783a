"""The work that keeps the fleet of `rtq demo --web` busy."""

from __future__ import annotations

import itertools
import math
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rtq import App, Call
from rtq._cli import demo_fleet as fleet

_TENANTS = ("acme", "globex", "initech")
_QUESTIONS = (
    "usage-based pricing",
    "moving to the EU region",
    "open-source licences",
    "churn among small teams",
)
_OUTAGE_EVERY, _OUTAGE_SECONDS = 180, 70
_MOST_FOR_A_PERSON = 2


def _has_room(app: App, handler: str, most: int) -> bool:
    """Are fewer than `most` tasks pending? If nobody answers, questions must not pile up."""
    waiting = itertools.islice(app.list(state="pending", name=handler), most)
    return len(list(waiting)) < most


def _calls_at(second: int, app: App, invoices: Iterator[int]) -> Iterator[Call[Any]]:
    tenant = random.choice(_TENANTS)
    for _ in range(round(4 + 2.5 * math.sin(second / 25) + random.uniform(-1, 1))):
        yield fleet.parse_invoice.using(tenant=tenant).prepare(next(invoices))
    yield fleet.fetch_page.prepare(f"https://example.com/articles/{second}")
    if random.random() < 0.6 + 0.3 * math.sin(second / 40):
        yield fleet.answer_ticket.using(tenant=tenant).prepare(8_100 + second)
    for _ in range(round(1.5 + 1.5 * math.sin(second / 60))):
        yield fleet.send_receipt.prepare(random.randrange(10_000, 99_999))
    if second % 8 == 0 and _has_room(app, "research", _MOST_FOR_A_PERSON):
        question = _QUESTIONS[second // 8 % len(_QUESTIONS)]
        yield fleet.research.using(tenant=tenant).prepare(question, "thorough")
    if second % 30 == 0 and _has_room(app, "deploy", 1):
        yield fleet.deploy.prepare(f"v2.{second // 30 + 4}.0")
    if second % 45 == 0:
        yield fleet.fix_bug.prepare(311 + second // 45)
    if second % 120 == 0:
        yield fleet.reindex.prepare()


def run(app: App, folder: Path) -> None:
    """Enqueue work every second, until interrupted."""
    no_worker = app.handler("transcribe").using(queue="gpu")
    app.enqueue_many(no_worker.prepare(f"call-{number}.wav") for number in range(3))
    invoices, flag = itertools.count(5_260), folder / fleet.OUTAGE_FLAG
    for second in itertools.count():
        app.enqueue_many(_calls_at(second, app, invoices))
        if (second - 10) % _OUTAGE_EVERY < _OUTAGE_SECONDS:
            flag.touch()
        else:
            flag.unlink(missing_ok=True)
        time.sleep(1)
