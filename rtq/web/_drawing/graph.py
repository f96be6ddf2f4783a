"""Laying out a run's graph from left to right.

A node's column is its longest path from a root. Within its column, a node sits as close as possible
to the mean height of its sources. An edge that crosses a column gets its own gap there, so that no
edge runs behind a node.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from rtq._operator.explaining.run_graph import Edge, Graph, GraphNode

WIDTH, HEIGHT = 216, 62
_COLUMN_GAP, _ROW_GAP, _MARGIN = 52, 14, 20


class Box(NamedTuple):
    node: GraphNode
    x: int
    y: int


class Curve(NamedTuple):
    kind: str
    path: str


class Drawing(NamedTuple):
    boxes: list[Box]
    lines: list[Curve]
    width: int
    height: int
    box_width: int = WIDTH
    box_height: int = HEIGHT


@dataclass(eq=False)
class _Place:
    """Room in a column: for a node or, with no height, for an edge that passes."""

    column: int
    height: int
    sources: list[_Place] = field(default_factory=list)
    middle: float = 0

    @property
    def left(self) -> int:
        return _MARGIN + self.column * (WIDTH + _COLUMN_GAP)


def _stack(column: list[_Place]) -> None:
    """Set each place's vertical position. Places that would overlap move as one block."""
    wanted = {place: fmean([s.middle for s in place.sources] or [0]) for place in column}
    offsets: dict[_Place, float] = {}
    blocks: list[list[_Place]] = []
    top = 0

    def shift(block: list[_Place]) -> float:
        return fmean(wanted[place] - offsets[place] for place in block)

    for place in sorted(column, key=wanted.__getitem__):
        offsets[place] = top + place.height / 2
        top += place.height + _ROW_GAP
        blocks.append([place])
        while len(blocks) > 1 and shift(blocks[-2]) > shift(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    for block in blocks:
        by = shift(block)
        for place in block:
            place.middle = offsets[place] + by


def _path(route: list[_Place]) -> str:
    moves = [f"M{route[0].left + WIDTH} {route[0].middle:.0f}"]
    for before, place in pairwise(route):
        bend, y = place.left - _COLUMN_GAP // 2, f"{place.middle:.0f}"
        moves.append(f"C{bend} {before.middle:.0f} {bend} {y} {place.left} {y}")
        moves += [] if place.height else [f"h{WIDTH}"]
    return "".join(moves)


def draw(graph: Graph) -> Drawing:
    places = [_Place(0, HEIGHT) for _ in graph.nodes]
    for source, target in sorted(graph.edges):
        places[target].column = max(places[target].column, places[source].column + 1)

    routes: dict[Edge, list[_Place]] = {}
    for edge in graph.edges:
        first, last = places[edge.source], places[edge.target]
        routes[edge] = [first, *(_Place(n, 0) for n in range(first.column + 1, last.column)), last]
        for before, place in pairwise(routes[edge]):
            place.sources.append(before)

    everything = [*places, *(place for route in routes.values() for place in route[1:-1])]
    columns: dict[int, list[_Place]] = defaultdict(list)
    for place in everything:
        columns[place.column].append(place)
    for number in sorted(columns):
        _stack(columns[number])
    top = min((place.middle - place.height / 2 for place in everything), default=0)
    for place in everything:
        place.middle += _MARGIN - top

    return Drawing(
        [
            Box(node, place.left, round(place.middle - HEIGHT / 2))
            for node, place in zip(graph.nodes, places, strict=True)
        ],
        [Curve(kind, _path(routes[edge])) for edge, kind in graph.edges.items()],
        max((place.left for place in places), default=0) + WIDTH + _MARGIN,
        round(max((p.middle + p.height / 2 for p in everything), default=0)) + _MARGIN,
    )
