"""States of a queue for pages to show, made with a `Rig`."""

import json

from rtq._attempts.reports import failure_report
from rtq._attempts.writes import Emit, StoreResult, WaitForAnswer
from rtq._calls.calls import lines
from rtq._codec import values
from tests.support import writes

PAGES = [
    "/",
    "/queues",
    "/tasks",
    "/resources",
    "/usage",
    "/workers",
    "/schedules",
    "/events",
    "/submit",
]
PAGES += ["/config", "/schedule/put"]
CAUSE, OTHER_CAUSE = "3f9a1c2e77b0", "0b1d5e6f8a22"
PROBLEM = (
    "The handler called the step 'charge' with another value for the argument `at` than the "
    "stored step 'charge' (number 1) had."
)


def fail(rig, error, count=1, **options):
    """`error` may hold {n}."""
    tasks = rig.add_many(count, **options)
    ended = [
        (claim, failure_report("error", error.format(n=n), f"Traceback\n{error}", fatal=1))
        for n, claim in enumerate(rig.claim(count))
    ]
    for start in range(0, count, 64):
        rig.exchange(ended=ended[start : start + 64])
    return tasks


def ask(rig, question, task=None, **options):
    """Returns a task that is suspended at the question."""
    task = task or rig.add(**options)
    claim, key = rig.one(task), f"ask-{len(task.steps())}"
    fields = lines({"kind": "ask", "name": json.dumps(question)})
    writes.send(rig, claim, WaitForAnswer(key, fields))
    rig.end(claim, writes.suspension(key))
    return task


def hold(rig, count=1, cause=CAUSE, problem=PROBLEM, can_choose=1, **options):
    """Returns tasks that are held for a fix."""
    tasks = rig.add_many(count, **options)
    for claim in rig.claim(count):
        rig.hold(claim, cause, problem, can_choose=can_choose)
    return tasks


def emit(rig, claim, *emitted, before=0):
    """`before` is how many values the attempt has emitted already."""
    packed = b"".join(map(values.pack, emitted))
    rig.write(claim, Emit(packed, len(emitted), before + len(emitted)))


def schedule(rig, name, call, **options):
    rig.app.schedule(name, call, every="400d", **options)
    rig.declare_schedules()


def failed_agent(rig, turns, **options):
    """Returns a failed task whose steps are all named "model", and cost 0.25 each."""
    task, claim = rig.add(**options), rig.one()
    fields = lines({"kind": "step", "name": '"model"', "cost": 0.25})
    steps = [StoreResult(f"turn-{n}", fields, values.pack(f"answer {n}")) for n in range(turns)]
    writes.send(rig, claim, *steps)
    rig.fail(claim, fatal=1)
    return task
