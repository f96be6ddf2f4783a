"""A run as a graph small enough to draw: tasks that play one part in it fold into one node."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rtq._connections.ops import Op
from rtq._models.tasks import RunInfo
from rtq._operator.explaining.runs import urgency
from rtq._operator.tasks.queries import Member
from rtq._store import excerpts

_FIRST_READ, _LAST_READ, _PARENTS_READ = 1000, 250, 16
_MAX_NODES = 60
_WIDEST_UNFOLDED = 12
_SINGLED_OUT = 3
_NEEDS_A_PERSON = 1
"""The `urgency` of a failure. Those of a question and of a hold are lower still."""


@dataclass(frozen=True)
class Node:
    tasks: list[Member]
    """Oldest first. Several are a fold."""
    spent: float
    """With what their subtasks and follow-ups have spent."""
    is_partial: bool
    """It may have more tasks, among those that were not read."""

    @property
    def counts(self) -> Counter[str]:
        return Counter(task.state for task in self.tasks)

    @property
    def foremost(self) -> Member:
        return min(self.tasks, key=urgency)


class Edge(NamedTuple):
    """Its ends are positions in the list of nodes, and it always leads to a later one."""

    source: int
    target: int


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    edges: dict[Edge, str]
    """Each is "parent" if its target waits for its source, or else "started"."""
    left_out: int
    """The middle of a large run is not read."""


def read(run: RunInfo) -> Op[Graph]:
    head, tail = yield from excerpts.run_ends(run.id, _FIRST_READ, _LAST_READ)
    members = head + tail
    parents = yield from excerpts.first_parents([task.id for task in members], _PARENTS_READ)
    total = sum(run.counts.values())
    groups = _fold(members, parents)[:_MAX_NODES]
    at_the_gap = {head[-1].id, tail[0].id} if tail and total > len(members) else set()
    spent = _spent_with_descendants(members)
    nodes = [_node(tasks, spent, at_the_gap) for tasks in groups]
    return Graph(nodes, _edges(groups, parents), max(total - sum(map(len, groups)), 0))


def _spent_with_descendants(members: Sequence[Member]) -> dict[str, float]:
    spent = {task.id: float(task.spent) for task in members}
    for task in reversed(members):
        if task.above in spent and not task.is_pooled:
            spent[task.above] += spent[task.id]
    return spent


def _node(tasks: list[Member], spent: Mapping[str, float], at_the_gap: set[str]) -> Node:
    ids = {task.id for task in tasks}
    total = sum(spent[task.id] for task in tasks if task.above not in ids)
    return Node(tasks, total, len(tasks) > 1 and not ids.isdisjoint(at_the_gap))


def _grouped(tasks: Iterable[Member], key: Callable[[Member], Hashable]) -> list[list[Member]]:
    groups: dict[Hashable, list[Member]] = defaultdict(list)
    for task in tasks:
        groups[key(task)].append(task)
    return list(groups.values())


def _by_role(
    members: Sequence[Member], parents: Mapping[str, list[str]], *, fold_chains: bool
) -> list[list[Member]]:
    """Tasks have one role if they have one handler, and follow from tasks with the same roles.

    To `fold_chains`, a handler that follows itself keeps its role.
    """
    known: dict[tuple[str, frozenset[int]], int] = {}
    roles: dict[str, int] = {}
    repeatable: dict[int, str] = {}
    for task in members:
        name, sources = task.name, (task.above, *parents.get(task.id, ()))
        upstream = frozenset(roles[id] for id in sources if id in roles)
        role = next((each for each in upstream if repeatable.get(each) == name), None)
        roles[task.id] = known.setdefault((name, upstream), len(known)) if role is None else role
        if upstream and fold_chains:
            repeatable[roles[task.id]] = name
    return _grouped(members, lambda task: roles[task.id])


def _split(alike: list[Member]) -> list[list[Member]]:
    """A few are drawn one by one. Of many, only the first that need a person are."""
    if len(alike) <= _WIDEST_UNFOLDED:
        return [[task] for task in alike]
    singled_out = [task for task in alike if urgency(task) <= _NEEDS_A_PERSON][:_SINGLED_OUT]
    return [[task for task in alike if task not in singled_out], *([task] for task in singled_out)]


def _fold(members: Sequence[Member], parents: Mapping[str, list[str]]) -> list[list[Member]]:
    """No more than is needed. Each group comes after those that its first task follows from."""
    for fold_chains in (False, True):
        by_role = _by_role(members, parents, fold_chains=fold_chains)
        for groups in ([group for alike in by_role for group in _split(alike)], by_role):
            if len(groups) <= _MAX_NODES:
                return groups
    return _grouped(members, lambda task: task.name)


def _edges(groups: Sequence[list[Member]], parents: Mapping[str, list[str]]) -> dict[Edge, str]:
    """An edge is left out if others lead the same way, as from a spawner to a join."""
    place = {task.id: number for number, tasks in enumerate(groups) for task in tasks}
    edges: dict[Edge, str] = {}
    ancestors: list[set[int]] = []
    for target, tasks in enumerate(groups):
        kinds = {place.get(task.above, target): "started" for task in tasks}
        kinds |= {place.get(id, target): "parent" for t in tasks for id in parents.get(t.id, ())}
        sources = {source for source in kinds if source < target}
        farther = set[int]().union(*(ancestors[source] for source in sources))
        edges |= {Edge(source, target): kinds[source] for source in sorted(sources - farther)}
        ancestors.append(sources | farther)
    return edges
