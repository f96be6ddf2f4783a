"""Which budget has stopped a task, or keeps its step waiting."""

from __future__ import annotations

from contextlib import suppress
from decimal import ROUND_CEILING, Context, Decimal

from rtq._connections.ops import Op, pairs, text
from rtq._core.errors import TaskNotFound
from rtq._models.tasks import RunInfo, State, TaskInfo, Wait
from rtq._operator.advice import Advice, NextStep, step
from rtq._operator.fleet import resources
from rtq._operator.tasks import queries
from rtq._store import tasks
from rtq._store.listing import Listing

_ADVISED_DIGITS = Context(prec=6, rounding=ROUND_CEILING)
# What Redis notes as the refused cost of a step whose cost is a function.
_UNKNOWN_COST = Decimal("1e-9")


def _exact(amount: float) -> Decimal:
    return Decimal(repr(amount))


def _whose(info: TaskInfo, payer: TaskInfo | RunInfo) -> str:
    if isinstance(payer, RunInfo):
        return f"that of run {payer.id}"
    return "its own" if payer.id == info.id else f"that of task {payer.id}"


def _may_have_stopped_others(info: TaskInfo) -> Op[bool]:
    """Has the same bound stopped another task of the run? Only a page of the run is read."""
    listing = Listing([State.FAILED], None, None, run=info.run_id)
    others = [each for each, _ in (yield from listing.next_page()) if each.id != info.id]
    return any((each.reason, each.cause) == (info.reason, info.cause) for each in others) or (
        not listing.done and info.cause == info.run_id
    )


def retry_with(info: TaskInfo, **bound: str) -> Op[NextStep]:
    """The retry, with a new bound, of all the tasks that the old one has stopped."""
    if (yield from _may_have_stopped_others(info)):
        return step("retry", run=info.run_id, **bound)
    return step("retry", id=info.id, **bound)


def _explain_unpriced(info: TaskInfo, estimate: float) -> Advice:
    words = (
        "Steps whose cost is a function kept raising, so they had no result to price. They may "
        f"have cost {estimate:.15g}, which is a whole budget. Fix their error, or give them a "
        "fixed cost. A retry allows as many failures again."
    )
    return Advice(words, step("retry", id=info.id))


def explain_failure(info: TaskInfo) -> Op[Advice]:
    (row,) = yield from tasks.rows([info.id])
    record = pairs(row.get("record", ()))
    if "unpriced_cost" in record and not info.cause:
        return _explain_unpriced(info, float(record["unpriced_cost"]))
    refused = Decimal(text(record.get("refused_cost", 0)))
    payers: list[TaskInfo | RunInfo] = [(yield from queries.find(info.cause)) or info]
    with suppress(TaskNotFound):
        payers.append((yield from queries.run(info.run_id)))
    short = [
        each
        for each in payers
        if each.budget is not None and _exact(each.spent) + refused > _exact(each.budget)
    ]
    if not short:
        return Advice("A budget stopped it, which has room now.", step("retry", id=info.id))
    payer = short[0]
    use = f"{_whose(info, payer)}: {payer.spent:.15g} spent of {payer.budget:.15g}"
    words = f"It passed a budget, {use}."
    if refused:
        cost = f", which needed {float(refused):.15g}" if refused > _UNKNOWN_COST else ""
        words = f"A budget had no room for its next step{cost}. The budget is {use}."
    # One amount replaces every budget that is short, so it must be enough for each.
    spent = max(_exact(each.spent) for each in short)
    enough = max(2 * spent, spent + refused) if spent or refused > _UNKNOWN_COST else Decimal(1)
    budget = f"{enough.normalize(_ADVISED_DIGITS):f}"
    words += " A retry pays only for the steps that are not stored, and stops at the new budget."
    return Advice(words, (yield from retry_with(info, budget=budget)))


def explain_wait(wait: Wait, when: str) -> Op[Advice]:
    """`wait.subject` is a resource, or else the task or the run whose budget is reserved."""
    name, who = wait.subject or "", f"Its step {wait.text!r}" if wait.text else "It"
    (resource,) = yield from resources.usage([name])
    limit = next((each for each in resource.limits if each.kind == "budget"), None)
    if not limit:
        return Advice(f"{who} waits for running steps, which have reserved the budget of {name}.")
    use = f"{limit.used or 0:,.15g} of {resources.size(limit)} is spent"
    outlook = (
        f"Enough of that frees {when}."
        if when
        else "Running steps have reserved the rest, or it costs more than the whole budget."
    )
    words = f"{who} waits for room in the budget of {name}: {use}. {outlook}"
    look = None if when else step("resources", resource=name)
    return Advice(f"{words} `rtq limits set` changes it.", look)
