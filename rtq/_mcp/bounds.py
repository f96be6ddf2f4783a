"""What the policy adds to the bounds on an assistant's plan."""

from __future__ import annotations

from decimal import Decimal

from rtq._connections.ops import Op
from rtq._core.errors import TaskNotFound
from rtq._mcp.policy import Policy
from rtq._operator.changing.bounds import Bounds
from rtq._operator.tasks import queries
from rtq._plans.plan import Plan

_NO_COMMANDS = "commands are off; use a handler, or ask the user to pass `--allow commands`"


def of(policy: Policy) -> Bounds:
    return Bounds(
        if_unknown="list_handlers shows those that there are",
        if_command=None if "commands" in policy.grants else _NO_COMMANDS,
    )


def check_budget(policy: Policy, plan: Plan) -> Op[None]:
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
