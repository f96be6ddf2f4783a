"""Keeping an assistant's plan within what handlers declare.

A plan may tighten a handler's options, and never loosen them. Each option's `Bound` says which is
which.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any

from rtq._calls.calls import COMMAND, Template
from rtq._calls.option import Option
from rtq._calls.options import OPTIONS, Checked
from rtq._calls.published import Published
from rtq._connections.ops import Op
from rtq._core.errors import TaskNotFound
from rtq._mcp.policy import Policy
from rtq._operator.tasks import queries
from rtq._plans.plan import Plan
from rtq._wording.words import value_text

SEE_HANDLERS = "list_handlers shows those that there are"


def _limit(option: Option, declared: Checked) -> Any:
    """The value that an assistant's is compared with, or None if it may choose any."""
    if (own := option.load(declared)) is not None:
        return own
    if option.implied:
        return option.implied(declared)
    return option.stored_default if option.bound.binds_by_default else None


def _loosenings(
    who: str, asked: Checked, declared: Checked, *, free: Collection[str] = ()
) -> Iterator[str]:
    for name, option in OPTIONS.items():
        limit = _limit(option, declared)
        if option.field not in asked or name in free or limit is None:
            continue
        # None is how a default is stored. A plan cannot write None itself.
        value = option.default if (loaded := option.load(asked)) is None else loaded
        if not option.bound.holds(value, limit):
            wanted = f"{option.bound.words} {value_text(option.kind.show(limit), 200)}".lstrip()
            yield f"{name} must be {wanted} for {who}, and a plan cannot loosen that; leave it out"


def _problems(template: Template, published: Published, policy: Policy) -> Iterator[str]:
    name, asked = template.name, template.options
    if not template.by_name and "commands" not in policy.grants:
        yield "commands are off; use a handler, or ask the user to pass `--allow commands`"
    elif not template.by_name:
        # A command has no handler to declare its queue and its timeout, so the plan may.
        yield from _loosenings("a command", asked, {}, free=("queue", "timeout"))
    elif name in published and name != COMMAND:
        yield from _loosenings(name, asked, published[name].options)
    elif "queue" in asked or name in published:  # With no queue, the plan's reader reports it.
        yield f"no worker has published a handler named {name!r}; {SEE_HANDLERS}"


def check(policy: Policy, plan: Plan, published: Published) -> Op[None]:
    """Add each breach of the policy or of a handler's options to the plan's problems."""
    for task in plan.tasks:
        if task.entry.payload is None:  # The plan's reader has reported a problem with it.
            continue
        for problem in _problems(task.entry.template, published, policy):
            plan.problems.add(task.entry.line, problem)
    yield from _check_budget(policy, plan)


def _check_budget(policy: Policy, plan: Plan) -> Op[None]:
    if policy.max_budget is None:
        return
    cap = Decimal(policy.max_budget)
    if plan.budget is None or Decimal(plan.budget) > cap:
        plan.problems.add(0, f"the plan's budget must be at most {cap}; leave it out to get that")
    try:
        run = yield from queries.run(plan.run_id)
    except TaskNotFound:
        return
    # The plan's tasks would join the run that exists, and spend from that run's budget.
    if run.budget is None or run.budget > float(cap):
        plan.problems.add(0, f"the run {run.id} exists, and may spend over {cap}; use another id")
