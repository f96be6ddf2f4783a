"""The routes of runs."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from rtq._connections.ops import Op
from rtq._core.errors import InvalidInput, InvalidState, TaskDropped
from rtq._models.tasks import RunInfo, State
from rtq._operator.changing import changes, plan_fields, plans, submission
from rtq._operator.changing.single_task import InvalidField
from rtq._operator.tasks import queries
from rtq.http._caller import Anyone, Caller, KeyHolder
from rtq.http._json import Body, described, reply
from rtq.http._routes.shared import BOUNDS, Done, Name, Wait, wait_for

router = APIRouter(prefix="/runs", tags=["runs"])


class CreatedRun(BaseModel):
    id: str
    tasks: list[str] = Field(description="The tasks' ids, in the plan's order.")
    remarks: list[str] = Field(description="What was stored already, and so did not change.")


@dataclass(frozen=True)
class RunStatus:
    """All that a token shows of a run, or that is left of a lone task with keep=False."""

    id: str
    state: str
    counts: dict[str, int]


def _submit(caller: Caller, plan: bytes, fields: dict[str, Any]) -> Op[dict[str, object]]:
    try:
        work = yield from plans.read(plan, "the plan", bounds=BOUNDS)
    except InvalidInput as error:
        field = yield from plan_fields.at_fault(fields, error, BOUNDS)
        raise InvalidField(field, str(error)) from None
    with caller.service.client.registry.hooks.sending(work.calls) as final:
        receipt = yield from submission.submit(work.with_calls(final), caller.by)
    return {"id": work.plan and work.plan.run_id, "tasks": receipt.ids, "remarks": receipt.remarks}


@router.post("", status_code=201, response_model=CreatedRun, openapi_extra=described("Plan"))
async def create_run(caller: KeyHolder, request: Request) -> Response:
    """Submit a plan. Give it an id, and each task a name, so that a repeat changes nothing."""
    body = await Body.of(request)
    fields = await body.fields()
    if not fields.get("id") and "idempotency-key" in request.headers:
        raise InvalidField("id", "a plan is made safe to repeat by its id, not by Idempotency-Key")
    # A plan of thousands of tasks takes seconds to check, so that is kept off the event loop.
    service, submitting = caller.service, _submit(caller, bytes(body.data), fields)
    run = partial(service.link.run, submitting)
    return reply(await asyncio.to_thread(service.client.vault.within_limit, run), 201)


@router.get("/{id}", response_model=RunInfo | RunStatus)
async def get_run(caller: Anyone, request: Request, id: Name, wait: Wait = 0) -> Response:
    """A run's state, and how many of its tasks are in each state."""
    await caller.admit("read", "run", id)
    try:
        if wait:
            await wait_for(queries.await_run(id, wait), caller, request)
        run = await caller.run(queries.run(id))
    except TaskDropped:  # A lone task is a run of its own.
        counts = {state.value: int(state == State.COMPLETED) for state in State}
        return reply(RunStatus(id, State.COMPLETED, counts))
    await caller.admit("read", "run", id)
    return reply(RunStatus(run.id, run.state, run.counts) if caller.permit else run)


@router.post("/{id}/cancel", response_model=Done)
async def cancel_run(caller: Anyone, id: Name) -> Response:
    """Cancel every unfinished task of a run."""
    intent = await caller.admit("cancel", "run", id)
    try:
        state = (await caller.run(queries.run(id))).state
    except TaskDropped:
        return reply({"changed": False})
    result = await caller.run(changes.apply_to_run(changes.cancel(), id, caller.by, intent=intent))
    for refusal in result.refused.values():
        if type(refusal) is not InvalidState:  # A plain one says that the run has finished.
            raise refusal
    return reply({"changed": bool(result.changed) and state == "running"})
