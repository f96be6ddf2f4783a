"""Drawing tasks that are about to be submitted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rtq._cli import output
from rtq._operator.changing.submission import Vertex

_MAX_INDENT = 24


def _branches(ordered: Sequence[Vertex]) -> Iterator[tuple[str, Vertex]]:
    """Yield each vertex with its tree lines. One with several parents is drawn under the last."""
    position = {vertex.label: i for i, vertex in enumerate(ordered)}
    below: dict[str | None, list[Vertex]] = defaultdict(list)
    for vertex in ordered:
        known = [label for label in vertex.after if label in position]
        below[max(known, key=position.__getitem__, default=None)].append(vertex)
    stack = [("", "", root) for root in reversed(below[None])]
    while stack:
        own, inherited, vertex = stack.pop()
        yield own[-_MAX_INDENT:], vertex
        inherited = inherited[-_MAX_INDENT:]
        for i, child in enumerate(reversed(below[vertex.label])):
            branch, trunk = ("├ ", "│ ") if i else ("└ ", "  ")
            stack.append((inherited + branch, inherited + trunk, child))


def draw(ordered: Sequence[Vertex], calls: Sequence[str], as_json: bool) -> None:
    """`ordered` has parents first, and `calls` says what each of them runs."""
    runs = {vertex.label: call for vertex, call in zip(ordered, calls, strict=True)}
    if as_json:
        output.print_json(
            [{"name": v.label, "runs": runs[v.label], "after": v.after} for v in ordered]
        )
        return
    rows = [
        (guides + v.label, ", ".join(v.after), runs[v.label]) for guides, v in _branches(ordered)
    ]
    output.show(output.table(["TASK", "AFTER~", "RUNS~"], rows))
