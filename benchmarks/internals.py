"""The benchmarks' only use of rtq's private store, for what the public API cannot do."""

import itertools
import os
from collections.abc import Sequence

import rtq
from rtq._attempts.reports import Report
from rtq._codec import values
from rtq._store import clock, fleet, work

_COMPLETED = Report("completed", values.encode("result", None))


class SteppedWorker:
    """A worker's calls to Redis, one round at a time, so that every run makes the same calls."""

    def __init__(self, app: rtq.App, slots: int, queues: Sequence[str] = ("default",)) -> None:
        self._id = f"bench-12345-{os.urandom(3).hex()}"
        self._run = app._client.link.run
        self._slots = slots
        self._rounds = itertools.count(1)
        self._held: list[work.Claim] = []
        manifest = app._registry.manifest(app._client.url, app.namespace, commands=False)
        self._run(work.join(self._id, manifest, queues=queues, slots=slots, lease=30))

    def round(self) -> int:
        """Complete what the last round claimed, and claim more. Returns how many it claimed."""
        ended = [(claim, _COMPLETED) for claim in self._held]
        reply = self._run(work.exchange(self._id, next(self._rounds), self._slots, ended=ended))
        self._held = reply.claims
        return len(self._held)


def completions(app: rtq.App) -> int:
    """How many tasks have completed in the default queue. `app.counts()` lacks erased ones."""
    metrics = app._client.link.run(fleet.snapshot()).metrics
    return metrics.get(("default", "attempts", "completed"), 0)


def advance_clock(app: rtq.App, seconds: int) -> None:
    """Retention keeps every task for five minutes, which is too long to wait."""
    link = app._client.link
    link.run(clock.advance(link.prefix, seconds * 1000))


def apply_retention(app: rtq.App) -> None:
    """Do a worker's housekeeping until none is left."""
    for _ in range(100_000):
        if not app._client.link.run(work.tidy()):
            return
    raise RuntimeError("housekeeping did not end")
