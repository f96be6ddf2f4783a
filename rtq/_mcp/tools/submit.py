"""The tool submit."""

from __future__ import annotations

import json
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field

from rtq._core.errors import InvalidInput
from rtq._mcp import bounds
from rtq._mcp.answers import Next, next_call
from rtq._mcp.json_values import refuse_long_numbers
from rtq._mcp.policy import Policy
from rtq._mcp.tool import Request, tool
from rtq._operator.advice import step
from rtq._operator.changing import plans, submission
from rtq._operator.changing.submission import Submission
from rtq._plans import schema

_TASKS_SHOWN = 50


def plan_schema(policy: Policy) -> dict[str, Any]:
    commands = "commands" in policy.grants
    plan = schema.head(schema.listed(schema.task(commands=commands)), commands=commands)
    # `defaults` takes the same options as a task, and a model need not read them twice.
    plan["properties"]["defaults"] = {"type": "object", "description": "Options for every task."}
    if policy.max_budget:
        cap = f" At most {policy.max_budget}, which is also the default."
        plan["properties"]["budget"]["description"] += cap
    return {"anyOf": [plan, {"type": "string", "description": "A plan's file, as YAML or JSON."}]}


class Planned(BaseModel):
    name: str
    id: str | None = None
    runs: str
    after: list[str] | None = None
    needs_approval: bool | None = None


class Submitted(BaseModel):
    dry_run: bool
    run: str | None = None
    budget: float | None = None
    count: int
    tasks: list[Planned] = Field(description=f"The first {_TASKS_SHOWN}, parents first.")
    remarks: list[str]
    next: Next | None = None


async def read_plan(request: Request, plan: str | dict[str, Any] | list[Any]) -> Submission:
    reading = plans.read(
        (plan if isinstance(plan, str) else json.dumps(plan)).encode(),
        "plan",
        default_budget=request.policy.max_budget,
        bounds=bounds.of(request.policy),
        vet=partial(bounds.check_budget, request.policy),
    )
    return await request.run(reading)


async def _planned(request: Request, work: Submission, id_of: dict[str, str]) -> list[Planned]:
    shown = work.ordered[:_TASKS_SHOWN]
    calls = await request.run(submission.call_texts(shown))
    return [
        Planned(
            name=each.label,
            id=id_of.get(each.call.id),
            runs=runs,
            after=each.after[:_TASKS_SHOWN] or None,
            needs_approval=bool(each.call._template.options.get("approval")) or None,
        )
        for each, runs in zip(shown, calls, strict=True)
    ]


@tool("adds")
async def submit(
    request: Request,
    plan: Any,
    dry_run: Annotated[bool, Field(description="Check the plan, and write nothing.")] = False,
) -> Submitted:
    """Hand over a plan: one or more tasks, which may depend on each other. They make one run, which
    goes on after this chat ends. The whole plan is checked first, and nothing is written if it has
    a problem. Give it an id, and each task a name, so that submitting twice is harmless. Leave out
    the options that you do not need: each handler has its own."""
    if not isinstance(plan, str | dict | list):
        raise InvalidInput("plan must be an object with the field tasks, or the text of one")
    refuse_long_numbers("plan", plan)
    work = await read_plan(request, plan)
    answer = partial(Submitted, dry_run=dry_run, count=len(work.calls))
    if dry_run:
        remarks = [*work.warnings(), *await request.run(submission.rehearse(work))]
        budget = float(work.plan.budget) if work.plan and work.plan.budget else None
        return answer(budget=budget, tasks=await _planned(request, work, {}), remarks=remarks)
    receipt = await request.run(submission.submit(work, request.by))
    run, remarks = receipt.run, [*work.warnings(), *receipt.remarks]
    if run and run.state == "cancelled":
        remarks.append("The run was cancelled, and stays so until it is retried.")
    wait = step("wait", run=run.id) if run else step("wait", id=receipt.ids[0])
    id_of = {call.id: id for call, id in zip(work.calls, receipt.ids, strict=True)}
    return answer(
        run=run.id if run else None,
        budget=run.budget if run else None,
        tasks=await _planned(request, work, id_of),
        remarks=remarks,
        next=next_call(request, wait),
    )
