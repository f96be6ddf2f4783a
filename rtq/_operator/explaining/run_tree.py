"""A run as a tree that fits a screen or two, however many tasks it has."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rtq._connections.ops import Op
from rtq._models.tasks import TaskInfo
from rtq._operator.explaining.runs import spent_with_descendants, spread_discards, urgency
from rtq._operator.tasks import queries
from rtq._operator.tasks.queries import Member

_NODES, _WIDTH, _DEPTH = 60, 10, 8


class Fold(NamedTuple):
    """Several tasks, with their descendants, summed up on one line."""

    names: list[str]
    """Their handlers, the commonest first."""
    counts: Counter[str]
    spent: float


class TreeNode(NamedTuple):
    task: Member
    info: TaskInfo | None
    """None if it has just been erased."""
    spent: float
    """Its own spending, and that of the tasks drawn below it."""
    below: list[TreeNode | Fold]


@dataclass(slots=True, eq=False)
class _Node:
    task: Member
    spent: float
    """As in `TreeNode`."""
    urgency: int
    """The lowest `urgency` among this task and those drawn below it."""
    depth: int = 0
    drawn_under: _Node | None = None
    below: list[_Node] = field(default_factory=list)


def _arrange(members: Sequence[Member]) -> list[_Node]:
    """Returns the top level. Past `_DEPTH`, as in a chain of follow-ups, tasks are siblings."""
    nodes: dict[str, _Node] = {}
    top: list[_Node] = []
    spent = spent_with_descendants(members)
    for task in members:  # Oldest first, so each comes after the one above it.
        above = nodes.get(task.above)
        node = _Node(task, spent[task.id], urgency(task))
        if above:
            node.drawn_under = above if above.depth < _DEPTH else above.drawn_under
            node.depth = min(above.depth + 1, _DEPTH)
            if node.drawn_under is not above:
                above.spent -= node.spent
        (node.drawn_under.below if node.drawn_under else top).append(node)
        nodes[task.id] = node
    for node in reversed(nodes.values()):
        if node.drawn_under:
            node.drawn_under.urgency = min(node.drawn_under.urgency, node.urgency)
    return top


def _choose(top: list[_Node], width: int) -> set[_Node]:
    """The nodes that get a line each: those that lead to urgent tasks, then the costliest."""
    chosen: set[_Node] = set()
    candidates: list[tuple[int, int, int, _Node]] = []

    def offer(nodes: list[_Node]) -> None:
        for node in heapq.nsmallest(width, nodes, key=lambda each: (each.urgency, -each.spent)):
            heapq.heappush(candidates, (node.urgency, node.depth, int(node.task.serial), node))

    offer(top)
    while candidates and len(chosen) < _NODES:
        node = heapq.heappop(candidates)[-1]
        chosen.add(node)
        offer(node.below)
    return chosen


def _fold(nodes: list[_Node]) -> Fold:
    names, counts, left = Counter[str](), Counter[str](), nodes[:]
    while left:
        node = left.pop()
        names[node.task.name] += 1
        counts["discarded" if node.task.is_discarded else node.task.state] += 1
        left += node.below
    spent = round(sum(node.spent for node in nodes), 9)
    return Fold([name for name, _ in names.most_common()], counts, spent)


def tree(members: Sequence[Member]) -> Op[list[TreeNode | Fold]]:
    """The top level. Each task is below its spawner, or the task that it follows up."""
    top = _arrange(spread_discards(members))
    chosen = _choose(top, _NODES if len(members) <= _NODES else _WIDTH)
    infos = {info.id: info for info in (yield from queries.tasks([n.task.id for n in chosen]))}

    def level(nodes: list[_Node]) -> list[TreeNode | Fold]:
        branches = [
            TreeNode(node.task, infos.get(node.task.id), round(node.spent, 9), level(node.below))
            for node in nodes
            if node in chosen
        ]
        rest = [node for node in nodes if node not in chosen]
        return [*branches, *([_fold(rest)] if rest else [])]

    return level(top)
