"""What apps have declared, and which of it is in force."""

from __future__ import annotations

from starlette.responses import Response

from rtq._models.config import EARLIER
from rtq._operator.fleet import config
from rtq.web._visit import Visit

_SHOWN = 500


def page(visit: Visit) -> Response:
    declared = visit.run(config.read())
    settings = declared.retention + declared.resources
    return visit.page(
        "config.html",
        declared=declared,
        settings=settings[:_SHOWN],
        not_shown=len(settings[_SHOWN:]),
        earlier=EARLIER,
        forget=config.forget_command,
    )
