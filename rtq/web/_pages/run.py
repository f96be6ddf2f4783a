"""One run, as a graph."""

from __future__ import annotations

import heapq
from collections import Counter

from starlette.responses import RedirectResponse, Response

from rtq._core.errors import TaskNotFound
from rtq._operator.explaining import run_graph, runs
from rtq._operator.explaining.explain import explain
from rtq._operator.fleet import attention
from rtq._operator.tasks import excerpts, queries
from rtq.web._drawing import graph
from rtq.web._pages.task import briefly
from rtq.web._visit import Visit

_URGENT_LISTED, _COSTLIEST_LISTED, _REQUESTS_SHOWN = 8, 50, 3
_EXPLAINED_WHOLE = 500
"""Explaining a run reads all its tasks, so a larger run is explained by its most urgent task."""


def page(visit: Visit) -> Response:
    id = visit.name("id")
    try:
        run = visit.run(queries.run(id))
    except TaskNotFound:
        if (member := visit.run(queries.find(id))) and member.run_id != id:
            return RedirectResponse(visit.links.run(member.run_id), 303)
        raise
    is_thorough, size = bool(visit.text("thorough")), sum(run.counts.values())
    outline = visit.run(run_graph.outline(run, whole=is_thorough))
    standings = {task.id: runs.standing(task) for task in outline.members}
    urgent = sorted(outline.members, key=runs.urgency)
    foremost = visit.run(excerpts.tasks([task.id for task in urgent[:_URGENT_LISTED]]))
    listed, is_by_cost = foremost, visit.text("sort") == "cost"
    if is_by_cost:
        costliest = heapq.nlargest(_COSTLIEST_LISTED, outline.spent, key=outline.spent.__getitem__)
        listed = visit.run(excerpts.tasks(costliest))
    is_whole = is_thorough or size <= _EXPLAINED_WHOLE or run.state in ("completed", "cancelled")
    subject = None if is_whole else next(iter(foremost), None)
    explaining = explain(subject, visit.now) if subject else runs.explain_run(run, visit.now)
    return visit.page(
        "run.html",
        run=run,
        size=size,
        explanation=briefly(visit, explaining),
        subject=subject,
        is_thorough=is_thorough,
        requests=[*filter(None, map(attention.request_of, foremost))][:_REQUESTS_SHOWN],
        outline=outline,
        standings=standings,
        tally=Counter(standings.values()),
        listed=listed,
        is_by_cost=is_by_cost,
        drawing=graph.draw(visit.run(run_graph.graph(outline))),
    )
