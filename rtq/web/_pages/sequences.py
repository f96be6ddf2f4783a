"""The list of sequences, one sequence as a timeline, and the buttons there."""

from __future__ import annotations

from starlette.responses import Response

from rtq._operator.fleet import attention
from rtq._operator.tasks import sequences
from rtq.web._visit import Visit

_LISTED, _TURNS_SHOWN = 50, 15


def _key(visit: Visit) -> str:
    return sequences.check_key("the key", visit.fields.get("key", ""))


def listing(visit: Visit) -> Response:
    skip = visit.number("skip") or 0
    total, found = visit.run(sequences.page(_LISTED, skip))
    older = skip + _LISTED if total > skip + _LISTED else None
    return visit.page("sequences.html", sequences=found, total=total, older=older)


def page(visit: Visit) -> Response:
    key, before = _key(visit), visit.number("before")
    found = visit.run(sequences.timeline(key, _TURNS_SHOWN, before))
    current = next((turn.task for turn in found.turns if not turn.ended_as), None)
    return visit.page(
        "sequence.html",
        info=found.info,
        timeline=found,
        summary=sequences.summary(found.info, visit.now),
        streams={it.number: visit.run(sequences.passages_of(key, it)) for it in found.turns},
        request=current and attention.request_of(current),
        is_latest=before is None,
    )


def cancel(visit: Visit) -> Response:
    key = _key(visit)
    _, words = visit.run(sequences.cancel(key, visit.person, visit.intent))
    return visit.done(words, visit.links.to("/sequence", key=key))


def delete(visit: Visit) -> Response:
    key = _key(visit)
    _, words = visit.run(sequences.delete(key, visit.person, visit.intent))
    return visit.done(words, visit.links.to("/sequences"), go_there=True)
