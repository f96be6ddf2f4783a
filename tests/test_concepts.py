"""The diagram and the tables of docs/explanation/concepts.md agree with the code."""

import re

from rtq._models.tasks import Outcome, Reason, State
from tests.support.processes import ROOT

PAGE = (ROOT / "docs/explanation/concepts.md").read_text()
ARROWS = set(re.findall(r"(\w+) -->\|.*\| (\w+)", PAGE))
BOXES = {
    box: {first, second}
    for box, first, second in re.findall(r"subgraph (\w+)\n +(\w+) -->\|.*\| (\w+)", PAGE)
}


def first_column(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return set(re.findall(r"^\| `(\w+)` \|", section, re.M))


def test_the_tables_are_whole():
    assert first_column("States") == set(State)
    assert first_column("How an attempt ends") == set(Outcome)
    assert first_column("Why a task fails") == set(Reason) - {Reason.EXPIRED}


def test_a_task_can_follow_each_arrow(rig):
    followed = set()

    def move(task, action):
        before, _, after = task.info().state, action(), task.info().state
        (arrow,) = (
            (start, end)
            for start, end in ARROWS
            if before in BOXES.get(start, {start}) and after in BOXES.get(end, {end})
        )
        followed.add(arrow)

    task, claims = rig.add(approval=True, max_failures=2, backoff=0), []
    child = rig.add(after=task, queue="unserved")

    def claim():
        claims.append(rig.one(task))

    move(task, task.approve)
    move(task, claim)
    move(task, lambda: rig.exchange(started=[claims[-1]]))
    move(task, lambda: rig.fail(claims[-1]))
    claim()
    move(child, lambda: move(task, lambda: rig.fail(claims[-1])))
    move(task, task.retry)
    move(task, task.cancel)
    move(task, task.retry)
    claim()
    move(task, lambda: rig.complete(claims[-1]))
    other = rig.add()
    rig.one(other)
    move(other, other.cancel)
    assert followed == ARROWS
