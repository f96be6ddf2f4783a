"""Resources, workers, what apps have declared, and events."""

from __future__ import annotations

from starlette.responses import Response

from rtq._models.config import EARLIER
from rtq._models.fleet import Event
from rtq._operator.fleet import config, status
from rtq._operator.fleet import events as stored_events
from rtq._operator.fleet import resources as stored_resources
from rtq._operator.tasks import excerpts
from rtq.web._links import Links
from rtq.web._visit import Visit

_EVENTS_SHOWN, _SETTINGS_SHOWN = 100, 500


def resources(visit: Visit) -> Response:
    found, more = visit.run(excerpts.some_resources(visit.text("name")))
    breakers = [each.breaker for each in found if each.breaker]
    return visit.page(
        "resources.html",
        resources=found,
        more=more,
        impacts=visit.run(stored_resources.impacts(breakers)),
        name=visit.text("name"),
    )


def workers(visit: Visit) -> Response:
    return visit.page("workers.html", workers=visit.run(status.workers()))


def declarations(visit: Visit) -> Response:
    declared = visit.run(config.read())
    settings = declared.retention + declared.resources
    return visit.page(
        "config.html",
        declared=declared,
        settings=settings[:_SETTINGS_SHOWN],
        not_shown=len(settings[_SETTINGS_SHOWN:]),
        earlier=EARLIER,
        forget=config.forget_command,
    )


def _page_about(event: Event, links: Links) -> str:
    if event.kind == "tasks_held":
        return links.tasks(held=event.subject)
    return {
        "task": links.task(event.subject),
        "approval": links.task(event.subject),
        "run": links.run(event.subject),
        "sequence": links.to("/sequence", key=event.subject),
        "breaker": links.to("/resources", name=event.subject),
        "limit": links.to("/config"),
        "queue": links.tasks(queue=event.subject),
        "schedule": links.to("/schedules", search=event.subject),
    }.get(stored_events.topics(event)[0], links.to("/workers"))


def events(visit: Visit) -> Response:
    topic = visit.text("about")
    shown, has_older = visit.run(stored_events.page(topic, visit.text("before"), _EVENTS_SHOWN))
    return visit.page(
        "events.html",
        events=[(each, status.event_text(each), _page_about(each, visit.links)) for each in shown],
        older=shown[-1].id if has_older else None,
        is_first_page=not visit.text("before"),
        topics=stored_events.TOPICS,
        topic=topic,
    )
