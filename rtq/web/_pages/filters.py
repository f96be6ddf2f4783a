"""A filter of tasks, to and from the fields of an address or a form."""

from __future__ import annotations

from rtq._operator.tasks.sift import Filter
from rtq.web._visit import Visit

_TEXT_FIELDS = ["queue", "handler", "tenant", "needs", "run", "error", "text", "cause"]
_TEXT_FIELDS += ["other_than", "unapproved", "held", "retrying"]


def read(visit: Visit) -> Filter:
    states = [state for state in visit.fields.getlist("state") if state]
    held = visit.text("held") or ""
    return Filter(
        states=tuple(dict.fromkeys(states)),
        queue=visit.text("queue"),
        name=visit.text("handler"),
        tenant=visit.text("tenant"),
        sequence=visit.fields.get("sequence") or None,  # Spaces at its ends are part of a key.
        needs=visit.text("needs"),
        run=visit.text("run"),
        error=visit.text("error"),
        text=visit.text("text"),
        cause=visit.text("cause"),
        other_than=tuple((visit.text("other_than") or "").split()),
        unapproved=bool(visit.text("unapproved")),
        retrying=bool(visit.text("retrying")),
        held=held == "1" or held or False,
    )


def fields(visit: Visit) -> dict[str, object]:
    """The filter's fields that are not blank, to pass on in a link or a form."""
    wanted = read(visit)
    every: dict[str, object] = {"state": wanted.states, "sequence": wanted.sequence}
    every |= {name: visit.text(name) for name in _TEXT_FIELDS}
    return {name: value for name, value in every.items() if value}
