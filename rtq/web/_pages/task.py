"""One task: its page, its stream, and its JSON."""

from __future__ import annotations

from contextlib import suppress
from typing import TypeVar

from starlette.responses import RedirectResponse, Response

from rtq._codec.values import to_json
from rtq._connections.ops import Op
from rtq._core import units
from rtq._core.errors import TaskNotFound
from rtq._models.tasks import RunInfo, TaskInfo
from rtq._operator.changing import changes
from rtq._operator.explaining.explain import explain
from rtq._operator.fleet import attention
from rtq._operator.tasks import excerpts, queries, waits
from rtq.web import _render
from rtq.web._drawing import timeline
from rtq.web._pages.retry import can_retry
from rtq.web._visit import Visit

T = TypeVar("T")

_STEPS_SHOWN, _ATTEMPTS_SHOWN, _RELATIVES_SHOWN = 50, 25, 8
_CALLS_TO_EXPLAIN, _CALLS_TO_COUNT = 40, 12


def briefly(visit: Visit, explanation: Op[T]) -> T | None:
    """Returns None for an explanation that takes many calls, unless the person asked for it."""
    if visit.text("thorough"):
        return visit.run(explanation)
    return visit.run(excerpts.within(_CALLS_TO_EXPLAIN, explanation))


def _run_of(visit: Visit, info: TaskInfo) -> RunInfo | None:
    """The task's run, or None if it has no other task."""
    with suppress(TaskNotFound):
        run = visit.run(queries.run(info.run_id))
        if run.id != info.id or sum(run.counts.values()) > 1:
            return run
    return None


def page(visit: Visit) -> Response:
    id = visit.name("id")
    try:
        info, parent_count = visit.run(excerpts.task(id))
    except TaskNotFound:
        with suppress(TaskNotFound):  # A plan's id is easily taken for a task's.
            return RedirectResponse(visit.links.run(visit.run(queries.run(id)).id), 303)
        raise
    steps = visit.run(excerpts.steps(id, _STEPS_SHOWN, visit.number("step")))
    most_attempts = len(info.attempts) if visit.text("all_attempts") else _ATTEMPTS_SHOWN
    return visit.page(
        "task.html",
        info=info,
        explanation=briefly(visit, explain(info, visit.now)),
        is_thorough=bool(visit.text("thorough")),
        is_whole=bool(visit.text("whole")),
        whole_step=visit.text("whole") and visit.number("step"),
        can_retry=can_retry(info),
        request=attention.request_of(info),
        signals=waits.subjects(info, "signal"),
        unread=visit.run(queries.unread_signals(info)),
        reach=visit.run(excerpts.within(_CALLS_TO_COUNT, changes.cancel_reach([id]))),
        steps=steps,
        timeline=timeline.draw(info, steps, visit.now, most_attempts),
        run=_run_of(visit, info),
        parents=(parent_count, info.parents[:_RELATIVES_SHOWN]),
        children=visit.run(queries.children(id, _RELATIVES_SHOWN)),
        # An open page follows the stream by itself, from where it has got to.
        stream=None if visit.is_refresh else visit.run(excerpts.stream_tail(id)),
    )


def stream(visit: Visit) -> Response:
    id, after = visit.name("id"), visit.number("after") or 0
    found = visit.run(excerpts.stream_after(id, after, visit.fields.getlist("unfinished")))
    return visit.page("stream.html", id=id, stream=found, attempt=visit.number("attempt"))


def news(visit: Visit) -> Response:
    """Who acted on the task after `seen_at`. An open page asks when a question has gone."""
    seen_at = units.from_ms(visit.number("seen_at") or 0)
    for info in visit.run(excerpts.tasks([visit.name("id")])):
        for action in info.actions:
            if info.enqueued_at <= seen_at < action.at:
                done = changes.PAST[action.kind].capitalize()
                return _render.message(f"{done} by {action.by or 'someone else'}.")
    return _render.message("This has changed since it was shown.")


def as_json(visit: Visit) -> Response:
    info = visit.run(queries.task(visit.name("id")))
    return Response(to_json(info, indent=2), media_type="application/json")
