"""The writes of a durable handler, for a `Rig` to send. A step's key is also its name."""

import json

from rtq._attempts.reports import Report
from rtq._calls.calls import lines
from rtq._codec import values
from rtq._store import enqueue, work


def _fields(kind, key, timeout=None, **more):
    timeout_ms = timeout and timeout * 1000
    return lines({"kind": kind, "name": json.dumps(key), "timeout_ms": timeout_ms, **more})


def step(key, result=None, cost=None):
    return "step", values.pack(result), [key, _fields("step", key, cost=cost)]


def timed_out(key):
    return "step", values.pack({"error": "late"}), [key, _fields("step", key, failed=1)]


def spawn(key, call):
    return "spawn", "", [key, _fields("spawn", key), *enqueue.encode(call)]


def receive(key, *names, timeout=None):
    return "receive", "", [key, _fields("receive", key, timeout, subjects=" ".join(names)), *names]


def ask(key, timeout=None):
    return "ask", "", [key, _fields("ask", key, timeout)]


def sleep(key, seconds):
    return "sleep", "", [key, _fields("sleep", key, seconds)]


def wait_for(key, ids, spare=0, timeout=None, kind="wait_for"):
    """`spare` of the tasks need not end."""
    return "wait_for", str(spare), [key, _fields(kind, key, timeout), *ids]


def forget(*keys):
    return "forget", "", keys


def batch(rig, claim, *writes):
    """Numbered once, so that sending it again is a repeat."""
    return [
        work.Update(claim, kind, value, next(rig._rounds), more) for kind, value, more in writes
    ]


def send(rig, claim, *writes):
    """For each, the fields of its reply, or None if the claim is over."""
    return rig.run(work.update(batch(rig, claim, *writes)))


def suspension(question=None):
    return Report("suspended", b"", lines({"waiting_for": "signal", "question": question}))


def suspend(rig, claim, *writes):
    send(rig, claim, *writes)
    return rig.end(claim, suspension())


def spawn_all(rig, claim, calls):
    """Returns the subtasks."""
    calls = list(calls)
    for start in range(0, len(calls), 128):
        send(rig, claim, *(spawn(f"spawn-{call.id}", call) for call in calls[start : start + 128]))
    return [rig.app.get(call.id) for call in calls]
