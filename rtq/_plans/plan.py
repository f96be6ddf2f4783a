"""A whole plan: its tasks, the names in `after`, and an order that puts parents first."""

from __future__ import annotations

import graphlib
import os
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from rtq._calls import options as task_options
from rtq._calls.calls import Call
from rtq._calls.published import Published
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.text import clip, quote, suggest
from rtq._plans import formats
from rtq._plans.entries import (
    COMMAND_FIELDS,
    Defaults,
    WrittenTask,
    fields_of,
    options_of,
    read_entry,
    text_of,
)
from rtq._plans.nodes import MAX_TASKS, Node, PlanError
from rtq._plans.problems import Problems

_MAX_PAYLOAD_BYTES = 256 * 1024 * 1024
_LIST_HINT = "; write several as a list: [a, b]"
PLAN_FIELDS = ("id", "tasks", "defaults", "budget")
DEFAULT_FIELDS = (
    *(name for name, option in task_options.OPTIONS.items() if not option.single),
    *COMMAND_FIELDS,
)


@dataclass(eq=False)
class PlannedTask:
    label: str
    entry: WrittenTask
    call: Call[Any]
    parents: list[PlannedTask] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)
    """Names in `after` that the plan does not have, and so must be ids of stored tasks."""


class Plan:
    """What could be read of a plan. It is fit to submit only if it has no `problems`."""

    def __init__(
        self,
        data: bytes,
        filename: str,
        default_budget: str | None = None,
        *,
        may_clear: bool = True,
    ) -> None:
        self._may_clear = may_clear
        self._by_name: dict[str, PlannedTask] = {}
        self._payload_bytes = 0
        self.problems = Problems(filename)
        self.run_id = os.urandom(10).hex()
        """The plan's id, if it has one."""
        self.budget = default_budget
        self.tasks: list[PlannedTask] = []
        """In the file's order."""
        self.ordered: list[PlannedTask] = []
        """Parents first."""
        with self.problems.noting():
            self._read(formats.parse(data, filename))
            self._link()

    def outside(self) -> list[str]:
        return list({name for task in self.tasks for name in task.outside})

    def resolve(self, published: Published, missing: Collection[str]) -> None:
        """Finish the check with what Redis knows: its handlers, and which of `outside` it lacks."""
        for task in self.tasks:
            if self.problems.full:
                return
            # Arguments that could not be read cannot be checked against their handler.
            if task.entry.payload or task.entry.template.name not in published:
                with self.problems.noting(task.entry.line):
                    task.call = published.complete(_as_meant(task, published))
            for name in task.outside:
                if name in missing and not self.problems.full:
                    self.problems.add(
                        task.entry.after_line,
                        f"after names {name!r}, which is no task of this plan and no stored id"
                        + (_LIST_HINT if "," in name else suggest(name, self._by_name)),
                    )

    def warnings(self) -> Iterator[str]:
        """Warn of a task's name in `needs`, since CI systems use that word for rtq's `after`."""
        needed = {name for t in self.tasks for name in t.entry.template.options.get("needs", ())}
        for name in sorted(needed & self._by_name.keys()):
            yield f"needs takes {name!r} as a resource; to wait for that task, write after"

    def _read(self, roots: list[Node]) -> None:
        head: dict[str, Node] = {}
        if len(roots) == 1 and isinstance(roots[0].value, dict):
            if not roots[0].value.keys() & {"handler", "command"}:
                head = fields_of("a plan", roots[0], PLAN_FIELDS, self.problems)
                roots = _listed(head["tasks"]) if "tasks" in head else []
        elif len(roots) == 1:
            roots = _listed(roots[0])
        if not 1 <= len(roots) <= MAX_TASKS:
            raise PlanError(
                0, f"a plan has from 1 to {MAX_TASKS:,} tasks, and this has {len(roots):,}"
            )
        defaults = self._defaults(head.get("defaults", Node({}, 0)))
        plan_id = text_of("id", head["id"]) if "id" in head else None
        self._read_run(head)
        self.problems.counts_tasks = not roots[0].line
        for number, node in enumerate(roots, 1):
            if self.problems.counts_tasks:
                node.move_to(number)
            with self.problems.noting(node.line):
                self._add(read_entry(node, defaults, self.problems), number, plan_id)
            # Each task gets its own copy of the defaults, so a small file can come to gigabytes.
            if self._payload_bytes > _MAX_PAYLOAD_BYTES:
                raise PlanError(0, "the tasks' arguments come to more than 256 MiB; split the plan")

    def _read_run(self, head: dict[str, Node]) -> None:
        if "id" in head and (id := "-".join(text_of("id", head["id"]).split())):
            with self.problems.noting(head["id"].line):
                self.run_id = units.name("the plan's id", id)
        if "budget" in head:
            with self.problems.noting(head["budget"].line):
                self.budget = units.amount("budget", text_of("budget", head["budget"]))

    def _defaults(self, node: Node) -> Defaults:
        fields: dict[str, Node] = {}
        with self.problems.noting():
            fields = fields_of("defaults", node, DEFAULT_FIELDS, self.problems)
        options = options_of(node, DEFAULT_FIELDS, self.problems, self._may_clear)
        return Defaults(fields, options, self._may_clear)

    def _add(self, entry: WrittenTask, number: int, plan_id: str | None) -> None:
        if plan_id and not entry.template.options.get("id"):
            with self.problems.noting(entry.line):
                entry.template = entry.template.using({"id": _id_in_plan(plan_id, entry.name)})
        entry.template = entry.template.using({"run": self.run_id, "run_budget": self.budget})
        id, payload = entry.template.options.get("id"), entry.payload or b""
        task = PlannedTask(entry.name or id or f"#{number}", entry, Call(entry.template, payload))
        self.tasks.append(task)
        self._payload_bytes += len(payload)
        for name in filter(None, (entry.name, id)):
            if (first := self._by_name.setdefault(_composed(name), task)) is not task:
                other = "task" if self.problems.counts_tasks else "the task on line"
                raise InvalidInput(f"{quote(name)} already names {other} {first.entry.line}")

    def _link(self) -> None:
        for task in self.tasks:
            names, template = task.entry.template.after, task.entry.template
            found = {name: self._by_name.get(_composed(name)) for name in names}
            task.parents = [parent for parent in found.values() if parent]
            task.outside = [name for name, parent in found.items() if not parent]
            if names:
                ids = [parent.call.id if parent else name for name, parent in found.items()]
                after = template.using({"after": list(dict.fromkeys(ids))})
                task.call = Call(after, task.call._payload, task.call.id)
        sorter: graphlib.TopologicalSorter[PlannedTask] = graphlib.TopologicalSorter()
        for task in self.tasks:  # Added first, so that ties keep the file's order.
            sorter.add(task)
        for task in self.tasks:
            sorter.add(task, *task.parents)
        try:
            self.ordered = list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle: list[PlannedTask] = error.args[1][::-1]
            path = clip(" after ".join(task.label for task in cycle), 300)
            self.problems.add(cycle[0].entry.after_line, f"these form a cycle: {path}")


def _as_meant(task: PlannedTask, published: Published) -> Call[Any]:
    """The task's call, with its arguments read as the handler's annotations want them."""
    call = task.call
    if task.entry.arguments is None:
        return call
    return Call(call._template, published.encode_written(call.name, *task.entry.arguments), call.id)


def _composed(name: str) -> str:
    """Names that look the same must match, even if one has its accent as a separate character."""
    return unicodedata.normalize("NFC", name)


def _id_in_plan(plan_id: str, name: str | None) -> str:
    if not name:
        raise InvalidInput("in a plan with an id, each task needs a name or an id")
    return units.name("the plan's id with the task's name", f"{plan_id}/{name}")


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
