"""The writes of a durable handler, for a `Rig` to send. A step's key is also its name."""

import json
import re

from rtq._attempts import writes
from rtq._attempts.reports import Report
from rtq._calls.calls import lines
from rtq._codec import values
from rtq._store import enqueue, work


def _fields(kind, key, timeout=None, **more):
    timeout_ms = timeout and timeout * 1000
    return lines({"kind": kind, "name": json.dumps(key), "timeout_ms": timeout_ms, **more})


def step(key, result=None, cost=None):
    return writes.StoreResult(key, _fields("step", key, cost=cost), values.pack(result))


def start(key, **terms):
    return writes.StartTry(key, _fields("step", key), lines(terms))


def timed_out(key):
    return writes.StoreResult(key, _fields("step", key, failed=1), values.pack({"error": "late"}))


def spawn(key, call):
    return writes.Spawn(key, _fields("spawn", key), *enqueue.encode(call))


def receive(key, *names, timeout=None):
    return writes.WaitForSignal(
        key, _fields("receive", key, timeout, subjects=" ".join(names)), names
    )


def ask(key, timeout=None):
    return writes.WaitForAnswer(key, _fields("ask", key, timeout))


def sleep(key, seconds):
    return writes.WaitForTime(key, _fields("sleep", key, seconds))


def wait_for(key, ids, spare=0, timeout=None, kind="wait_for"):
    """`spare` of the tasks need not end."""
    return writes.WaitForTasks(key, _fields(kind, key, timeout), ids, spare)


def forget(*keys):
    return writes.ForgetCalls(keys)


def batch(rig, claim, *sent):
    """Numbered once, so that sending it again is a repeat."""
    return [work.Update(claim, write, next(rig._rounds)) for write in sent]


def send(rig, claim, *sent):
    """For each, the fields of its reply, or None if the claim is over."""
    replies = rig.run(work.update(batch(rig, claim, *sent)))
    # A row only shows its cost, and these steps have no try that would be charged.
    costs = [re.search("^cost (.*)", getattr(each, "fields", ""), re.MULTILINE) for each in sent]
    if spends := [writes.Spend(cost[1]) for cost in costs if cost]:
        rig.run(work.update(batch(rig, claim, *spends)))
    return replies


def suspension(question=None):
    return Report("suspended", b"", lines({"waiting_for": "signal", "question": question}))


def suspend(rig, claim, *sent):
    send(rig, claim, *sent)
    return rig.end(claim, suspension())


def spawn_all(rig, claim, calls):
    """Returns the subtasks."""
    calls = list(calls)
    for start in range(0, len(calls), 128):
        send(rig, claim, *(spawn(f"spawn-{call.id}", call) for call in calls[start : start + 128]))
    return [rig.app.get(call.id) for call in calls]
