"""Workers."""

from __future__ import annotations

from starlette.responses import Response

from rtq._operator import queries, status
from rtq.web._visit import Visit


def workers(visit: Visit) -> Response:
    found = visit.run(status.workers())
    return visit.page("workers.html", workers=found, now=visit.run(queries.now()))
