"""The first page: what needs a person, and how the queues are doing."""

from __future__ import annotations

from starlette.responses import Response

from rtq._core import units
from rtq._models.fleet import QueueInfo
from rtq._models.tasks import State
from rtq._operator.fleet import memory, resources, throughput
from rtq.web._console import Overview
from rtq.web._drawing import charts
from rtq.web._visit import Visit

# The length of each of the chart's bars, in seconds.
_SPANS = {"10m": 10, "1h": 60, "24h": 1440}
_BARS, _BREAKERS_SHOWN = 60, 3
_QUEUES_SHOWN, _QUEUES_PER_PAGE = 12, 100


def _interest(queue: QueueInfo) -> tuple[bool, int]:
    unfinished = queue.counts[State.READY] + queue.counts[State.IN_PROGRESS]
    return not (queue.paused or queue.held["no_worker"] or queue.held["fix"]), -unfinished


def _read(visit: Visit) -> Overview:
    """Also sets `visit.now`: forms must carry the time of the overview, which may be cached."""
    overview = visit.console.overview(may_share=visit.is_refresh)
    visit.now = overview.attention.fleet.now
    return overview


def home(visit: Visit) -> Response:
    if (span := visit.text("span") or "10m") not in _SPANS:
        raise units.refuse("span", " or ".join(_SPANS), span)
    attention, flows = _read(visit)
    fleet = attention.fleet
    busiest = sorted(fleet.queues, key=_interest)[:_QUEUES_SHOWN]
    tripped = fleet.breakers[:_BREAKERS_SHOWN] + fleet.held_builds[:_BREAKERS_SHOWN]
    return visit.page(
        "home.html",
        attention=attention,
        fleet=fleet,
        memory=memory,
        impacts=visit.run(resources.impacts(tripped)),
        counts=fleet.counts(),
        queues=sorted(busiest, key=lambda queue: queue.name),
        flows=flows,
        spans=_SPANS,
        span=span,
        chart=charts.bar_chart(visit.run(throughput.finished_in(_BARS, 1000 * _SPANS[span]))),
    )


def queues(visit: Visit) -> Response:
    attention, flows = _read(visit)
    first = visit.text("from") or ""
    found = [queue for queue in attention.fleet.queues if queue.name >= first]
    return visit.page(
        "queues.html",
        queues=found[:_QUEUES_PER_PAGE],
        following=next(iter(found[_QUEUES_PER_PAGE:]), None),
        total=len(attention.fleet.queues),
        paused_handlers=attention.fleet.paused_handlers,
        handler_names=sorted({name for each in attention.fleet.workers for name in each.handlers}),
        flows=flows,
    )
