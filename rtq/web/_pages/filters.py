"""A filter of tasks, to and from the fields of an address or a form."""

from __future__ import annotations

from rtq._operator.tasks.sift import Filter
from rtq.web._visit import Visit


def read(visit: Visit) -> Filter:
    states = [state for state in visit.fields.getlist("state") if state]
    held = visit.text("held") or ""
    return Filter(
        states=tuple(dict.fromkeys(states)),
        queue=visit.text("queue"),
        name=visit.text("handler"),
        tenant=visit.text("tenant"),
        needs=visit.text("needs"),
        run=visit.text("run"),
        error=visit.text("error"),
        text=visit.text("text"),
        cause=visit.text("cause"),
        other_than=tuple((visit.text("other_than") or "").split()),
        unapproved=bool(visit.text("unapproved")),
        held=held == "1" or held or False,
    )


def fields(wanted: Filter) -> dict[str, object]:
    every = {
        "state": wanted.states,
        "queue": wanted.queue,
        "handler": wanted.name,
        "tenant": wanted.tenant,
        "needs": wanted.needs,
        "run": wanted.run,
        "error": wanted.error,
        "text": wanted.text,
        "cause": wanted.cause,
        "other_than": " ".join(wanted.other_than),
        "unapproved": wanted.unapproved and "1",
        "held": "1" if wanted.held is True else wanted.held,
    }
    return {name: value for name, value in every.items() if value}
