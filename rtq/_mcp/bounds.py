"""Keeping an assistant's plan within what handlers declare.

A plan may tighten a handler's options, and never loosen them. An option with no rule here is
refused, so that a new one is safe until someone has thought about it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from rtq._calls.calls import COMMAND, Template
from rtq._calls.options import Checked
from rtq._calls.published import Published
from rtq._connections.ops import Op
from rtq._core.errors import TaskNotFound
from rtq._mcp.policy import Policy
from rtq._operator.fleet.options import as_written
from rtq._operator.tasks import queries
from rtq._plans.plan import Plan
from rtq._wording.words import value_text

SEE_HANDLERS = "list_handlers shows those that there are"

UNLESS_DECLARED: Checked = {
    "queue": "default",
    "max_failures": 3,
    "max_deferrals": 50,
    "max_followups": 1000,
    "max_steps": 10_000,
    "timeout_ms": 3_600_000,
}
"""A handler that says nothing is bound all the same."""


class _Rule(NamedTuple):
    words: str
    holds: Callable[[Any, Any], bool]
    """Takes what the plan asks for, and what the handler declares."""


_AT_MOST = _Rule(
    "at most", lambda asked, declared: asked is not None and Decimal(asked) <= Decimal(declared)
)
_AT_LEAST = _Rule("at least", lambda asked, declared: asked >= declared)
_SAME = _Rule("", lambda asked, declared: asked == declared)
_FREE = _Rule("", lambda asked, declared: True)

RULES = {
    **dict.fromkeys(["max_failures", "max_deferrals", "max_followups", "max_steps"], _AT_MOST),
    **dict.fromkeys(["budget", "timeout_ms", "stall_timeout_ms", "kill_after_ms"], _AT_MOST),
    **dict.fromkeys(["expires_ms", "expires_at"], _AT_MOST),
    **dict.fromkeys(["backoff_ms", "max_backoff_ms", "delay_ms", "not_before"], _AT_LEAST),
    # Another queue would get round a pause, another key round "one at a time", and so on.
    **dict.fromkeys(["queue", "tenant", "id", "unique", "approval", "capture_output"], _SAME),
    "on_parent_failure": _Rule("", lambda asked, declared: asked in (None, declared)),
    "unique_until": _Rule("", lambda asked, declared: asked in (None, declared)),
    "on_failure": _Rule("", lambda asked, declared: asked[0] == declared[0]),
    "after": _Rule("all of", lambda asked, declared: set(asked) >= set(declared)),
    "weights": _Rule(
        "at least", lambda asked, declared: all(n >= declared.get(k, 1) for k, n in asked.items())
    ),
    "headers": _Rule("none of", lambda asked, declared: not asked.keys() & declared.keys()),
    # Needs only add to the handler's. The run and its budget are the plan's.
    **dict.fromkeys(["priority", "needs", "run", "run_budget"], _FREE),
}


def _bounds(declared: Checked) -> Checked:
    implied = {
        "max_backoff_ms": declared.get("backoff_ms"),  # A low cap would shorten the backoff itself.
        "unique_until": "finished" if declared.get("unique") else None,
        # Or it could cancel the task that the handler waits for, and go ahead.
        "on_parent_failure": "fail" if declared.get("after") else None,
    }
    return UNLESS_DECLARED | implied | {k: v for k, v in declared.items() if v is not None}


def _loosenings(who: str, asked: Checked, bounds: Checked) -> Iterator[str]:
    for stored_name, value in asked.items():
        rule, bound = RULES.get(stored_name), bounds.get(stored_name)
        if rule is None:
            yield f"an assistant cannot set {stored_name.removesuffix('_ms')}; leave it out"
        elif bound is not None and not rule.holds(value, bound):
            written = {"needs": bound} if stored_name == "weights" else {stored_name: bound}
            ((name, shown),) = as_written(written).items()
            wanted = f"{rule.words} {value_text(shown, 200)}".lstrip()
            yield f"{name} must be {wanted} for {who}, and a plan cannot loosen that; leave it out"


def _problems(template: Template, published: Published, policy: Policy) -> Iterator[str]:
    name, asked = template.name, template.options
    if not template.by_name and "commands" not in policy.grants:
        yield "commands are off; use a handler, or ask the user to pass `--allow commands`"
    elif not template.by_name:
        # No handler speaks for a program, so the plan says where it runs and for how long.
        own = {"queue": None, "timeout_ms": None}
        yield from _loosenings("a command", asked, UNLESS_DECLARED | own)
    elif name in published and name != COMMAND:
        yield from _loosenings(name, asked, _bounds(published[name].options))
    elif "queue" in asked or name in published:  # Otherwise the plan's reader has said so.
        yield f"no worker has published a handler named {name!r}; {SEE_HANDLERS}"


def check(policy: Policy, plan: Plan, published: Published) -> Op[None]:
    """Add to the plan's problems."""
    for task in plan.tasks:
        if task.entry.payload is None:  # It could not be read, which is problem enough.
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
    # Its tasks would join that run, and spend from that budget.
    if run.budget is None or run.budget > float(cap):
        plan.problems.add(0, f"the run {run.id} exists, and may spend over {cap}; use another id")
