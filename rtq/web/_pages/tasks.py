"""Listing and searching tasks."""

from __future__ import annotations

from contextlib import suppress

from starlette.responses import RedirectResponse, Response

from rtq._core import units
from rtq._core.errors import InvalidInput, TaskNotFound
from rtq._operator.tasks import excerpts, queries, sift
from rtq.web._pages import bulk, filters
from rtq.web._visit import Visit

_PAGE = 50
_CHEAP_TO_REPEAT = 1000
"""A list refreshes itself, unless its search had to go through more tasks than this."""


def listing(visit: Visit) -> Response:
    wanted = filters.read(visit)
    fields, totals = filters.fields(visit), visit.run(sift.totals(wanted))
    # A search fills one page from several pieces, and these say how far it has come.
    shown, passed = visit.counts("shown", "passed")
    shown = min(shown, _PAGE - 1)
    piece = visit.run(sift.next_piece(wanted, visit.text("cursor"), _PAGE - shown))
    shown, passed = shown + len(piece.ids), passed + piece.passed
    is_searching = bool(piece.cursor) and shown < _PAGE
    return visit.page(
        "tasks.html",
        tasks=visit.run(excerpts.tasks(piece.ids)),
        wanted=wanted,
        fields=fields,
        # Redis has totals only by queue and by run. Under other filters they would mislead.
        totals=totals if fields.keys() - {"state"} in ({"queue"}, {"run"}, set()) else None,
        suggestions={} if visit.is_refresh or visit.text("passed") else visit.run(sift.names()),
        verbs=bulk.verbs_for(wanted),
        cursor=piece.cursor,
        is_first_page=not visit.text("cursor"),
        shown=shown,
        passed=passed,
        extent=visit.run(sift.extent(wanted)) if is_searching else None,
        is_live=not is_searching and passed <= _CHEAP_TO_REPEAT,
    )


def find(visit: Visit) -> Response:
    """An id leads to its task or run. Anything else is looked for in arguments."""
    text = visit.text("text") or ""
    with suppress(InvalidInput, TaskNotFound):
        if visit.run(excerpts.tasks([units.name("id", text)])):
            return RedirectResponse(visit.links.task(text), 303)
        return RedirectResponse(visit.links.run(visit.run(queries.run(text)).id), 303)
    return RedirectResponse(visit.links.tasks(text=text), 303)
