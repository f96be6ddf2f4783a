"""Reading a plan, and checking it against what is stored."""

from __future__ import annotations

from collections.abc import Callable

from rtq._connections.ops import Op
from rtq._core.errors import Error
from rtq._operator.changing.bounds import Bounds
from rtq._operator.changing.submission import Submission, Vertex
from rtq._plans.formats import MAX_BYTES as MAX_BYTES
from rtq._plans.nodes import PlanError as PlanError
from rtq._plans.plan import Plan
from rtq._store import enqueue


def read(
    data: bytes,
    filename: str,
    *,
    default_budget: str | None = None,
    bounds: Bounds | None = None,
    vet: Callable[[Plan], Op[None]] | None = None,
) -> Op[Submission]:
    """Raises `InvalidInput`, with a line for each problem.

    With `bounds`, a breach is a problem too, and `vet` may add more.
    """
    plan = Plan(data, filename, default_budget, may_clear=not bounds)
    try:
        # A plan of commands that names nothing outside itself can be checked with no server.
        if bounds or plan.outside() or any(t.call._template.unknown_handlers for t in plan.tasks):
            missing = set((yield from enqueue.missing(plan.outside())))
            published = yield from enqueue.published()
            published.if_unknown = bounds.if_unknown if bounds else published.if_unknown
            plan.resolve(published, missing)
            if bounds:
                bounds.check(plan, published)
        if vet:
            yield from vet(plan)
    except Error:
        plan.problems.raise_any()  # The plan's own problems can be mended while Redis is away.
        raise
    plan.problems.raise_any()
    ordered = [
        Vertex(task.label, task.call, [parent.label for parent in task.parents] + task.outside)
        for task in plan.ordered
    ]
    return Submission(ordered, [task.call for task in plan.tasks], plan)
