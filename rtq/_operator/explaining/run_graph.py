"""A run as a graph small enough to draw: similar tasks fold into one node."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rtq._connections.ops import Op
from rtq._models.tasks import RunInfo
from rtq._operator.explaining.runs import spent_with_descendants, spread_discards, urgency
from rtq._operator.tasks import queries
from rtq._operator.tasks.queries import Member
from rtq._store import excerpts

_FIRST_READ, _LAST_READ, _PARENTS_READ = 1000, 250, 16
_MAX_NODES = 60
_WIDEST_UNFOLDED = 12
_SINGLED_OUT = 3
_FAILED = 1
"""The `urgency` of a failed task. Only held tasks and those that wait for a person sort earlier."""


class Outline(NamedTuple):
    """The tasks of a run that were read. That is all of them, unless the run is large."""

    members: list[Member]
    spent: dict[str, float]
    """By task, with what its descendants among the members have spent."""
    unread: int


@dataclass(frozen=True)
class GraphNode:
    tasks: list[Member]
    """Oldest first. There are several if similar tasks were folded into this node."""
    spent: float

    @property
    def counts(self) -> Counter[str]:
        return Counter("discarded" if task.is_discarded else task.state for task in self.tasks)

    @property
    def foremost(self) -> Member:
        return min(self.tasks, key=urgency)


class Edge(NamedTuple):
    """Its ends are positions in the list of nodes, and it always leads to a later one."""

    source: int
    target: int


@dataclass(frozen=True)
class Graph:
    nodes: list[GraphNode]
    edges: dict[Edge, str]
    """Each is "parent" if its target waits for its source, or else "started"."""


def outline(run: RunInfo, *, whole: bool = False) -> Op[Outline]:
    """Skips the middle of a large run, unless it is wanted `whole`."""
    if whole:
        members = yield from queries.members(run.id)
    else:
        members = yield from excerpts.run_ends(run.id, _FIRST_READ, _LAST_READ)
    unread = max(sum(run.counts.values()) - len(members), 0)
    return Outline(spread_discards(members), spent_with_descendants(members), unread)


def graph(read: Outline) -> Op[Graph]:
    parents = yield from excerpts.first_parents([task.id for task in read.members], _PARENTS_READ)
    groups = _fold(read.members, parents)[:_MAX_NODES]
    return Graph([_node(tasks, read.spent) for tasks in groups], _edges(groups, parents))


def _node(tasks: list[Member], spent: Mapping[str, float]) -> GraphNode:
    ids = {task.id for task in tasks}
    return GraphNode(tasks, sum(spent[task.id] for task in tasks if task.above not in ids))


def _grouped(tasks: Iterable[Member], key: Callable[[Member], Hashable]) -> list[list[Member]]:
    groups: dict[Hashable, list[Member]] = defaultdict(list)
    for task in tasks:
        groups[key(task)].append(task)
    return list(groups.values())


def _by_role(
    members: Sequence[Member], parents: Mapping[str, list[str]], *, fold_chains: bool
) -> list[list[Member]]:
    """Groups tasks that have the same handler, and that follow from the same groups.

    With `fold_chains`, a task joins the group that it follows from if their handler is the same.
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
    return _grouped(members, lambda task: (roles[task.id], task.is_discarded))


def _split(alike: list[Member]) -> list[list[Member]]:
    """A small group is drawn task by task. A large one folds, except for a few that need help."""
    if len(alike) <= _WIDEST_UNFOLDED:
        return [[task] for task in alike]
    singled_out = [task for task in alike if urgency(task) <= _FAILED][:_SINGLED_OUT]
    return [[task for task in alike if task not in singled_out], *([task] for task in singled_out)]


def _fold(members: Sequence[Member], parents: Mapping[str, list[str]]) -> list[list[Member]]:
    """Folds just enough to fit. Each group comes after those that its first task follows from."""
    for fold_chains in (False, True):
        by_role = _by_role(members, parents, fold_chains=fold_chains)
        for groups in ([group for alike in by_role for group in _split(alike)], by_role):
            if len(groups) <= _MAX_NODES:
                return groups
    return _grouped(members, lambda task: (task.name, task.is_discarded))


def _edges(groups: Sequence[list[Member]], parents: Mapping[str, list[str]]) -> dict[Edge, str]:
    """Leaves out an edge that a longer path implies, such as one from a spawner to a join."""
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
