"""A parsed document in which every value knows its line, and every scalar how it was written."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from rtq._core.errors import InvalidInput
from rtq._core.text import quote

MAX_DEPTH = 40
MAX_TASKS = 10_000
# Room for tasks as a mapping, with two items each, and for empty YAML documents between them.
_MAX_ITEMS = 1024 * 1024  # Each takes a node, and reading millions would take minutes.
_MAX_TASK_ITEMS = 2 * MAX_TASKS + 2


class PlanError(InvalidInput):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class TooLarge(PlanError):
    """The file is past a limit, so there is no point in trying to read it as YAML."""


def check_task_items(count: int) -> None:
    """Stop early at a file of data, which could take minutes to parse to its end."""
    if count > _MAX_TASK_ITEMS:
        raise TooLarge(0, f"a plan has from 1 to {MAX_TASKS:,} tasks, and this has more")


def _check_size(items: int, depth: int, line: int) -> None:
    if depth >= MAX_DEPTH:
        raise PlanError(line, f"this is nested more than {MAX_DEPTH} deep")
    if items > _MAX_ITEMS:
        raise TooLarge(
            line, f"this is too large: a value in a plan has {_MAX_ITEMS:,} items at most"
        )


@dataclass(slots=True)
class Node:
    value: Any
    """A scalar, a list of nodes, or a dict of nodes by text."""
    line: int
    text: str | None = None
    """A scalar as written. Fields that are text take this, so `007` and `no` stay what they are."""

    @classmethod
    def of(cls, value: Any, line: int, depth: int = 0) -> Node:
        """From what `json` has parsed."""
        if not isinstance(value, dict | list):
            is_word = value is None or isinstance(value, bool)
            return cls(value, line, json.dumps(value) if is_word else str(value))
        _check_size(len(value), depth, line)
        if isinstance(value, dict):
            return cls({key: cls.of(item, line, depth + 1) for key, item in value.items()}, line)
        return cls([cls.of(item, line, depth + 1) for item in value], line)

    def move_to(self, line: int) -> None:
        self.line = line
        if isinstance(self.value, dict | list):
            for item in self.value.values() if isinstance(self.value, dict) else self.value:
                item.move_to(line)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        return self.value


class Builder:
    """Assembles nodes from the YAML parser's flat stream of openings, closings and scalars."""

    def __init__(self) -> None:
        self.roots: list[Node] = []
        self._open: list[tuple[Node, list[Node]]] = []

    def add(self, node: Node) -> None:
        items = self._open[-1][1] if self._open else self.roots
        items.append(node)
        if self._among_tasks():
            check_task_items(len(items))
        else:
            _check_size(len(items), 0, self._open[-1][0].line)

    def _among_tasks(self) -> bool:
        """Tasks are the file's values, the items of one, or the items under its key `tasks`."""
        if len(self._open) != 2:
            return len(self._open) < 2
        root_items = self._open[0][1]
        return bool(root_items) and root_items[-1].text == "tasks"

    def open(self, node: Node) -> None:
        _check_size(0, len(self._open), node.line)
        self._open.append((node, []))

    def close(self) -> Node:
        node, items = self._open.pop()
        node.value = items if isinstance(node.value, list) else _mapping(items)
        self.add(node)
        return node


MERGE = object()
"""The value of YAML's `<<` key."""


def _mapping(items: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if key.text is None:
            raise PlanError(key.line, "a key must be text; quote any value that begins with { or [")
        if key.value is MERGE:
            for source in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise PlanError(key.line, "<< merges mappings only")
                merged = source.value | merged
        elif key.text in own:
            raise PlanError(key.line, f"{quote(key.text)} is given twice")
        else:
            own[key.text] = Node(value.value, key.line, value.text)
    return merged | own
