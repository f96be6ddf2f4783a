"""Keeping a task that MCP or the HTTP API submits within what its handler declares.

The task may tighten a handler's options, and never loosen them. Each option's `Bound` says which is
which.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from rtq._calls.calls import COMMAND, Template
from rtq._calls.option import Option
from rtq._calls.options import OPTIONS, Checked
from rtq._calls.published import Published
from rtq._plans.plan import Plan
from rtq._wording.words import value_text


class Breach(NamedTuple):
    field: str
    problem: str


def _limit(option: Option, declared: Checked) -> Any:
    """The value that the submitter's is compared with, or None if it may choose any."""
    if (own := option.load(declared)) is not None:
        return own
    if option.implied:
        return option.implied(declared)
    return option.stored_default if option.bound.binds_by_default else None


def _loosenings(
    who: str, asked: Checked, declared: Checked, *, free: Collection[str] = ()
) -> Iterator[Breach]:
    for name, option in OPTIONS.items():
        limit = _limit(option, declared)
        if option.field not in asked or name in free or limit is None:
            continue
        # None is how a default is stored. A plan cannot write None itself.
        value = option.default if (loaded := option.load(asked)) is None else loaded
        if not option.bound.holds(value, limit):
            wanted = f"{option.bound.words} {value_text(option.kind.show(limit), 200)}".lstrip()
            rule = f"{name} must be {wanted} for {who}"
            yield Breach(name, f"{rule}, and a plan cannot loosen that; leave it out")


@dataclass(frozen=True)
class Bounds:
    if_unknown: str
    """The advice for a handler that no worker has published."""
    if_command: str | None
    """The refusal of a command, or None if commands are allowed."""

    def breaches(self, template: Template, published: Published) -> Iterator[Breach]:
        name, asked = template.name, template.options
        if not template.by_name and self.if_command:
            yield Breach("command", self.if_command)
        elif not template.by_name:
            # A command has no handler to declare its queue and its timeout, so the plan may.
            yield from _loosenings("a command", asked, {}, free=("queue", "timeout"))
        elif name in published and name != COMMAND:
            yield from _loosenings(name, asked, published[name].options)
        elif "queue" in asked or name in published:  # With no queue, the reader reports it.
            unknown = f"no worker has published a handler named {name!r}"
            yield Breach("handler", f"{unknown}; {self.if_unknown}")

    def check(self, plan: Plan, published: Published) -> None:
        """Add each breach to the plan's problems."""
        for task in plan.tasks:
            if task.entry.payload is None:  # The plan's reader has reported a problem with it.
                continue
            for breach in self.breaches(task.entry.template, published):
                plan.problems.add(task.entry.line, breach.problem)
