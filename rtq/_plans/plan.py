"""A whole plan: its tasks, the names in `after`, and an order that puts parents first."""

from __future__ import annotations

import graphlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rtq._core import options as task_options
from rtq._core import units
from rtq._core.calls import Call, Published
from rtq._core.errors import InvalidInput
from rtq._core.text import clip, suggest
from rtq._plans import formats
from rtq._plans.entries import COMMAND_FIELDS, Entry, fields_of, options_of, read_entry, text_of
from rtq._plans.nodes import Node, PlanError

MAX_TASKS = 10_000
_MAX_PROBLEMS = 20
_DEFAULTS = (
    *(name for name in task_options.NAMES if name not in ("id", "unique", "after")),
    *COMMAND_FIELDS,
)


@dataclass(eq=False)
class Step:
    label: str
    entry: Entry
    call: Call[Any]
    parents: list[Step] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)
    """Names in `after` that the plan does not have, and so must be ids of stored tasks."""


class Plan:
    """Raises `InvalidInput` with a line for each problem: "plan.yaml:12: ..."."""

    def __init__(self, data: bytes, filename: str) -> None:
        self._filename = filename
        self._problems: list[tuple[int, str]] = []
        self._by_name: dict[str, Step] = {}
        self.steps: list[Step] = []
        """In the file's order."""
        self.ordered: list[Step] = []
        """Parents first."""
        with self._noting():
            self._read(formats.parse(data, filename))
        self._raise_problems()
        self._link()
        self._raise_problems()

    def outside(self) -> list[str]:
        return list({name for step in self.steps for name in step.outside})

    def resolve(self, published: Published, missing: Collection[str]) -> None:
        """Finish the check with what Redis knows: its handlers, and which of `outside` it lacks."""
        for step in self.steps:
            with self._noting(step.entry.line):
                step.call = published.complete(step.call)
            for name in step.outside:
                if name in missing and len(self._problems) <= _MAX_PROBLEMS:
                    problem = (
                        f"after names {name!r}, which is no task of this plan and no stored id"
                    )
                    self._problems.append(
                        (step.entry.after_line, problem + suggest(name, self._by_name))
                    )
        self._raise_problems()

    @contextmanager
    def _noting(self, line: int = 0) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            self._problems.append(
                (error.line if isinstance(error, PlanError) else line, str(error))
            )

    def _raise_problems(self) -> None:
        problems = sorted(set(self._problems))
        lines = [f"{self._filename}{f':{line}' if line else ''}: {text}" for line, text in problems]
        if len(lines) > _MAX_PROBLEMS:
            lines[_MAX_PROBLEMS:] = ["and more"]
        if lines:
            raise InvalidInput("\n".join(lines))

    def _read(self, roots: list[Node]) -> None:
        head: dict[str, Node] = {}
        if len(roots) == 1 and isinstance(roots[0].value, dict):
            if not roots[0].value.keys() & {"handler", "command"}:
                head = fields_of("a plan", roots[0], ("id", "tasks", "defaults"))
                roots = _listed(head["tasks"]) if "tasks" in head else []
        elif len(roots) == 1:
            roots = _listed(roots[0])
        if not 1 <= len(roots) <= MAX_TASKS:
            raise PlanError(
                0, f"a plan has from 1 to {MAX_TASKS:,} tasks, and this has {len(roots):,}"
            )
        defaults = fields_of("defaults", head["defaults"], _DEFAULTS) if "defaults" in head else {}
        options_of(defaults)
        plan_id = text_of("id", head["id"]) if "id" in head else None
        for number, node in enumerate(roots, 1):
            with self._noting(node.line):
                self._add(read_entry(node, defaults), number, plan_id)

    def _add(self, entry: Entry, number: int, plan_id: str | None) -> None:
        id = entry.template.options.get("id")
        if plan_id and not id:
            if not entry.name:
                raise InvalidInput("in a plan with an id, each task needs a name or an id")
            id = units.name("the plan's id with the task's name", f"{plan_id}/{entry.name}")
        step = Step(
            entry.name or id or f"#{number}", entry, Call(entry.template, entry.payload, id)
        )
        for name in set(filter(None, (entry.name, id))):
            if earlier := self._by_name.get(name):
                raise InvalidInput(f"{name!r} already names the task on line {earlier.entry.line}")
            self._by_name[name] = step
        self.steps.append(step)

    def _link(self) -> None:
        for step in self.steps:
            names, template = step.entry.template.after, step.entry.template
            step.parents = [self._by_name[name] for name in names if name in self._by_name]
            step.outside = [name for name in names if name not in self._by_name]
            if names:
                ids = [self._by_name[n].call.id if n in self._by_name else n for n in names]
                after = template.using({"after": list(dict.fromkeys(ids))})
                step.call = Call(after, step.entry.payload, step.call.id)
        sorter: graphlib.TopologicalSorter[Step] = graphlib.TopologicalSorter()
        for step in self.steps:  # Added first, so that ties keep the file's order.
            sorter.add(step)
        for step in self.steps:
            sorter.add(step, *step.parents)
        try:
            self.ordered = list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle: list[Step] = error.args[1][::-1]
            path = clip(" after ".join(step.label for step in cycle), 300)
            self._problems.append((cycle[0].entry.after_line, f"these form a cycle: {path}"))


def _listed(tasks: Node) -> list[Node]:
    """Tasks come as a list, or as a mapping from their names."""
    if isinstance(tasks.value, list):
        return tasks.value
    if not isinstance(tasks.value, dict):
        raise PlanError(
            tasks.line, "a plan is a list of tasks, or a mapping with the field 'tasks'"
        )
    return [
        Node(node.value | {"name": Node(name, node.line, name)}, node.line)
        if isinstance(node.value, dict)
        else node
        for name, node in tasks.value.items()
    ]
