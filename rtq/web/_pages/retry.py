"""A retry from a step: choosing the step, and seeing what will be done again."""

from __future__ import annotations

from starlette.responses import Response

from rtq._models.tasks import State, TaskInfo
from rtq._operator.explaining import rewinds
from rtq._operator.tasks import excerpts
from rtq.web._visit import Visit

_STEPS_SHOWN = 50


def can_retry(info: TaskInfo) -> bool:
    """Whether to offer a retry. Redis may still refuse it, as when a parent has failed."""
    has_stopped = info.state in (State.FAILED, State.CANCELLED) or info.hold is not None
    return has_stopped and not (info.trimmed or info.discarded or info.undoing or info.abandoned)


def page(visit: Visit) -> Response:
    id, number = visit.name("id"), visit.number("from_number")
    info, _ = visit.run(excerpts.task(id))
    rewind = None if number is None else visit.run(rewinds.preview(id, number))
    if rewind:
        steps = [each.info() for each in rewind.steps[:_STEPS_SHOWN]]
        more = len(rewind.steps) - len(steps)
    else:
        found = visit.run(excerpts.steps(id, _STEPS_SHOWN, visit.number("step")))
        steps, more = [*reversed(found.numbered.values())], found.earlier
    return visit.page(
        "retry.html", info=info, can_retry=can_retry(info), rewind=rewind, steps=steps, more=more
    )
