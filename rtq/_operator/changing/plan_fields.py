"""Naming the field of a JSON plan that was refused, such as `tasks.2.kwargs.amount`."""

from __future__ import annotations

from typing import Any

from rtq._calls.published import Published
from rtq._connections.ops import Op
from rtq._core.errors import InvalidInput
from rtq._operator.changing import single_task
from rtq._operator.changing.bounds import Bounds
from rtq._operator.changing.single_task import InvalidField, subject_of
from rtq._plans.nodes import PlanError


def at_fault(plan: dict[str, Any], error: InvalidInput, bounds: Bounds) -> Op[str | None]:
    """The plan's reader tells only which task is the first at fault. So that one is read again,
    alone."""
    problems = str(error)
    first = problems.partition(": ")[2]  # What comes before says where it is.
    number, tasks = error.line if isinstance(error, PlanError) else 0, plan.get("tasks")
    if not (number and isinstance(tasks, list | dict)):
        return subject_of(first, plan)
    name, task = [*(tasks.items() if isinstance(tasks, dict) else enumerate(tasks))][number - 1]
    if not isinstance(task, dict):
        return f"tasks.{name}"
    defaults = given if isinstance(given := plan.get("defaults"), dict) else {}
    fields = defaults | task
    field = subject_of(first.partition(": ")[2], fields)
    try:
        single_task.read(fields, Published((yield from single_task.publications(fields))), bounds)
    except InvalidField as alone:
        if str(alone) in problems:  # Otherwise it is only a problem outside a plan.
            field = alone.field
    except InvalidInput:
        pass
    if field in defaults and field not in task:
        return f"defaults.{field}"
    return f"tasks.{name}.{field}" if field else f"tasks.{name}"
