"""One run, as a graph."""

from __future__ import annotations

from starlette.responses import RedirectResponse, Response

from rtq._core.errors import TaskNotFound
from rtq._operator.explaining import run_graph, runs
from rtq._operator.explaining.explain import explain
from rtq._operator.fleet import attention
from rtq._operator.tasks import excerpts, queries
from rtq.web._drawing import graph
from rtq.web._pages.task import briefly
from rtq.web._visit import Visit

_TASKS_LISTED = 8
_EXPLAINED_WHOLE = 500
"""That reads every task. A larger run is explained by the foremost of those that are drawn."""


def page(visit: Visit) -> Response:
    id = visit.name("id")
    try:
        run = visit.run(queries.run(id))
    except TaskNotFound:
        if (member := visit.run(queries.find(id))) and member.run_id != id:
            return RedirectResponse(visit.links.run(member.run_id), 303)
        raise
    now, found = visit.run(queries.now()), visit.run(run_graph.read(run))
    urgent = sorted((task for node in found.nodes for task in node.tasks), key=runs.urgency)
    foremost = visit.run(excerpts.tasks([task.id for task in urgent[:_TASKS_LISTED]]))
    is_thorough, size = bool(visit.text("thorough")), sum(run.counts.values())
    is_whole = is_thorough or size <= _EXPLAINED_WHOLE or run.state in ("completed", "cancelled")
    subject = None if is_whole else next(iter(foremost), None)
    explaining = explain(subject, now) if subject else runs.explain_run(run, now)
    return visit.page(
        "run.html",
        run=run,
        size=size,
        now=now,
        explanation=briefly(visit, explaining),
        subject=subject,
        is_thorough=is_thorough,
        requests=[*filter(None, map(attention.request_of, foremost))],
        foremost=foremost,
        drawing=graph.draw(found),
        left_out=found.left_out,
    )
