"""The tool submit."""

from __future__ import annotations

import json
import re
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field

from rtq._core.errors import InvalidInput
from rtq._mcp import bounds
from rtq._mcp.answers import Next, next_call
from rtq._mcp.json_values import refuse_large_integers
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
    # The options are the tasks', and a model need not read them twice.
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


def _as_file(plan: dict[str, Any] | list[Any]) -> tuple[str, int]:
    """JSON in which the Nth task is on line N, and the number of those lines."""
    head = {"tasks": plan} if isinstance(plan, list) else dict(plan)
    tasks = head.pop("tasks", None)
    if not (tasks and isinstance(tasks, list | dict)):
        return json.dumps(plan), 0
    if isinstance(tasks, list):
        listed = "[" + ",\n".join(map(json.dumps, tasks)) + "]"
    else:
        listed = "{" + ",\n".join(_members(tasks)) + "}"
    return "{" + ",\n".join([f'"tasks": {listed}', *_members(head)]) + "}", len(tasks)


def _members(mapping: dict[str, Any]) -> list[str]:
    return [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in mapping.items()]


async def _read(request: Request, plan: str | dict[str, Any] | list[Any]) -> Submission:
    text, task_lines = (plan, None) if isinstance(plan, str) else _as_file(plan)
    vet, budget = partial(bounds.check, request.policy), request.policy.max_budget
    try:
        return await request.run(plans.read(text.encode(), "plan", default_budget=budget, vet=vet))
    except InvalidInput as error:
        raise InvalidInput(_for_the_model(str(error), task_lines)) from None


def _for_the_model(problems: str, task_lines: int | None) -> str:
    """It may not give a queue. And if it wrote an object, it knows tasks rather than lines."""
    problems = problems.replace("start a worker that has it, or give a queue", bounds.SEE_HANDLERS)
    if task_lines is None:
        return problems
    return re.sub(
        r"(?m)^plan:(\d+):",
        lambda place: f"task {place[1]}:" if int(place[1]) <= task_lines else "plan:",
        problems,
    )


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
    refuse_large_integers("plan", plan)
    work = await _read(request, plan)
    answer = partial(Submitted, dry_run=dry_run, count=len(work.calls))
    if dry_run:
        remarks = [*work.warnings(), *await request.run(submission.rehearse(work))]
        budget = float(work.plan.budget) if work.plan and work.plan.budget else None
        return answer(budget=budget, tasks=await _planned(request, work, {}), remarks=remarks)
    receipt = await request.run(submission.submit(work))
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
