"""A handler's durable calls, each as a write for Redis and as a change to the model.

There are few keys, so that a later attempt often meets what an earlier one stored.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from hypothesis import strategies as st

import rtq
from tests.model.machine import number
from tests.model.records import Step, Task
from tests.support import writes
from tests.support.rig import ids

TIMEOUT = 1500
KINDS = ["step", "spawn"] * 3 + ["receive", "wait_for"] * 2 + ["ask", "sleep", "result"]
SIGNALS = [("a",), ("a", "b"), ("a",), ("b",)]

signal_name = st.sampled_from(["a", "b"])
choice = st.tuples(st.sampled_from(KINDS), number, number)


class Call(NamedTuple):
    key: str
    write: tuple
    apply: Callable[[Task], str | None]


def make(machine, task, kind, which, how):
    """`which` picks the key, and `how` the rest."""
    if kind == "step":
        return _step(machine.model, f"step{which % 4}", how)
    if kind == "spawn":
        return _spawn(machine, task, f"spawn{which % 6}", how)
    key, timeout = f"{kind}{which % 4}", TIMEOUT if how % 2 or kind == "sleep" else None
    if kind == "receive":
        wait = Step(key, kind, names=SIGNALS[which % 4])
        write = writes.receive(key, *wait.names, timeout=timeout)
    elif kind in ("ask", "sleep"):
        wait, write = Step(key, kind), getattr(writes, kind)(key, timeout)
    else:
        count = 1 if kind == "result" else 1 + how // 2 % 3
        awaited = list(dict.fromkeys(machine.task(which + n) for n in range(count)))
        spare = which % len(awaited)
        key = "-".join([kind, str(spare), *ids(awaited)])
        wait = Step(key, kind, awaited=awaited, needed=len(awaited) - spare)
        write = writes.wait_for(key, ids(awaited), spare, timeout, kind)
    return Call(key, write, lambda task: machine.model.wait(task, replace(wait), timeout))


def _step(model, key, how):
    return Call(key, writes.step(key, how), lambda task: model.step(task, key, how))


def _spawn(machine, spawner, key, how):
    """A new subtask, perhaps after the newest task; or one that is found by its id."""
    id = machine.task(how).id if how % 5 == 4 else next(machine.names)
    parents = [machine.task(0)] * (how % 5 in (2, 3))
    subtask = Task(id, parents=parents, runs_anyway=how % 5 == 3, max_failures=1)
    subtask.root, subtask.spawner = spawner.first, spawner
    call = machine.rig.job.using(
        id=id,
        after=ids(parents),
        on_parent_failure="run" if subtask.runs_anyway else "fail",
        max_failures=1,
    ).prepare()
    return Call(key, writes.spawn(key, call), lambda task: machine.model.spawn(task, key, subtask))


def go_on_from_timeout(machine, key):
    return Call(
        key, writes.timed_out(key), lambda task: machine.model.step(task, key, None, failed=True)
    )


def forget(machine, keys):
    """An attempt cannot forget a completed step or spawn."""

    def apply(task):
        for key in keys:
            step = task.steps.get(key)
            if step and (step.failed or step.kind not in ("step", "spawn")):
                machine.model.forget(task, key)

    return Call("forget", writes.forget(*keys), apply)


def as_stored(steps):
    def plain(result):
        if isinstance(result, rtq.Answer):
            return result.approved
        return result.value if isinstance(result, rtq.Signal) else result

    return [(s.name, bool(s.ended_at), bool(s.error), plain(s.result)) for s in steps]


def as_modelled(task):
    return [(s.key, s.ended, s.failed, s.result) for s in task.steps.values()]
