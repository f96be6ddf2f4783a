"""Tries of steps with needs, for a `Rig` to send. A step's key is also its name."""

import json

from rtq._attempts import writes
from rtq._attempts.reports import Report
from rtq._calls.calls import heavy_weights, lines
from rtq._codec import values

SUSPENDED = Report("suspended", b"", "waiting_for needs")


def _row(key):
    return lines({"kind": "step", "name": json.dumps(key)})


def start_write(key, needs, within=None):
    weights = needs if isinstance(needs, dict) else dict.fromkeys(needs.split(), 1)
    terms = {"needs": " ".join(sorted(weights)), "weights": heavy_weights(weights)}
    return writes.StartTry(key, _row(key), lines(terms | {"within": within}))


def end_write(key, outcome="completed", **fields):
    ending = lines({"outcome": outcome, **fields})
    if outcome == "completed":
        return writes.StoreResult(key, _row(key), values.pack(None), ending)
    return writes.EndTry(key, _row(key), b"", ending)


def start(rig, claim, needs="llm", key="model", within=None):
    """Returns "go", or whether the line is "short" or "long"."""
    while True:
        reply = rig.write(claim, start_write(key, needs, within))
        if "go" in reply or "line" in reply:
            return "go" if "go" in reply else reply["line"].decode()


def end(rig, claim, outcome="completed", key="model", **fields):
    return rig.write(claim, end_write(key, outcome, **fields))


def is_woken(rig, claim, key="model"):
    rig.exchange()
    return key.encode() in rig.write(claim, writes.PollWaits(False))["keys"]


def running(rig, count, **options):
    rig.add_many(count, **options)
    return rig.claim(count)


def suspended(rig, count, needs="llm", **options):
    """The ids of new tasks that are suspended at a step, in the order of their line."""
    claims = running(rig, count, **options)
    for claim in claims:
        assert start(rig, claim, needs) != "go"
        assert rig.end(claim, SUSPENDED) == "pending"
    return [claim.id.decode() for claim in claims]
