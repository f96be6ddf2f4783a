"""Resources, workers, schedules and events."""

from __future__ import annotations

from starlette.responses import Response

from rtq._models.fleet import Event
from rtq._operator.fleet import schedules as stored_schedules
from rtq._operator.fleet import status
from rtq._operator.tasks import excerpts, queries
from rtq.web._links import Links
from rtq.web._visit import Visit

_NEXT_RUNS = 2
_EVENTS_SHOWN, _EVENTS_SEARCHED = 100, 2000
_TOPICS = ("task", "run", "approval", "breaker", "queue", "worker", "schedule")
_TOPIC_OF = {
    "dependants": "task",
    "record": "task",
    "no": "queue",
    "tick": "schedule",
    "tasks": "task",
    "signals": "task",
}


def resources(visit: Visit) -> Response:
    found, more = visit.run(excerpts.some_resources(visit.text("name")))
    now = visit.run(queries.now())
    return visit.page(
        "resources.html", resources=found, more=more, name=visit.text("name"), now=now
    )


def workers(visit: Visit) -> Response:
    found = visit.run(status.workers())
    return visit.page("workers.html", workers=found, now=visit.run(queries.now()))


def schedules(visit: Visit) -> Response:
    found = visit.run(stored_schedules.with_last_tasks(_NEXT_RUNS))
    return visit.page("schedules.html", schedules=found, now=visit.run(queries.now()))


def _topic(event: Event) -> str:
    noun = event.kind.split("_")[0]
    return _TOPIC_OF.get(noun, noun)


def _page_about(event: Event, links: Links) -> str:
    if event.kind == "tasks_held":
        return links.tasks(held=event.subject)
    return {
        "task": links.task(event.subject),
        "approval": links.task(event.subject),
        "run": links.run(event.subject),
        "breaker": links.to("/resources", name=event.subject),
        "queue": links.tasks(queue=event.subject),
        "schedule": links.to("/schedules"),
    }.get(_topic(event), links.to("/workers"))


def events(visit: Visit) -> Response:
    topic = visit.text("about")
    newest = visit.run(status.events(None, _EVENTS_SEARCHED if topic else _EVENTS_SHOWN))[::-1]
    shown = [event for event in newest if topic in (None, _topic(event))][:_EVENTS_SHOWN]
    return visit.page(
        "events.html",
        events=[(each, status.event_text(each), _page_about(each, visit.links)) for each in shown],
        topics=_TOPICS,
        topic=topic,
        now=visit.run(queries.now()),
    )
