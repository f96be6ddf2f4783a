"""Retrying, cancelling or purging many tasks: first they are counted, then they are changed.

Both go in pieces, and each piece's form holds all that the next needs. So the server remembers
nothing, and any of a host's processes can take the next piece.
"""

from __future__ import annotations

from dataclasses import replace

from starlette.responses import Response

from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState
from rtq._models.tasks import FINISHED, UNFINISHED, State
from rtq._operator.changing import changes
from rtq._operator.changing.changes import Change
from rtq._operator.secrets import error_text
from rtq._operator.tasks import excerpts, holds, queries, sift
from rtq._operator.tasks.sift import Filter, Piece
from rtq.web._pages import filters
from rtq.web._visit import Visit

_STATES = {
    "retry": (State.FAILED, State.CANCELLED),
    "reuse": (State.PENDING,),
    "as_new": (State.PENDING,),
    "cancel": UNFINISHED,
    "purge": FINISHED,
}
_COUNTED_AT_ONCE, _CHANGED_AT_ONCE = 10_000, 500
_EXAMPLES = 5


def verbs_for(wanted: Filter) -> list[str]:
    """A choice for held tasks is offered for one cause at a time, since each needs thought."""
    verbs = [verb for verb, states in _STATES.items() if {*states} & {*wanted.possible_states}]
    return [verb for verb in verbs if verb not in holds.MEANINGS or isinstance(wanted.held, str)]


def _verb(visit: Visit) -> str:
    if (verb := visit.name("verb")) not in _STATES:
        raise units.refuse("verb", " or ".join(_STATES), verb)
    return verb


def _narrowed(verb: str, wanted: Filter, until_ms: int) -> Filter:
    """To the tasks that the change applies to. What happens after `until_ms` was not counted."""
    if verb in holds.MEANINGS and not isinstance(wanted.held, str):
        raise InvalidInput("a choice for held tasks must name their cause")
    if verb not in verbs_for(wanted):
        raise InvalidInput(f"to {verb} a task, its state must be {' or '.join(_STATES[verb])}")
    # As in the CLI, a retry takes cancelled tasks only if they are asked for.
    asked = [State.FAILED] if verb == "retry" and not wanted.states else wanted.possible_states
    states = tuple(state for state in asked if state in _STATES[verb])
    return replace(wanted, states=states, until_ms=until_ms, own_failures=verb == "retry")


def _change(visit: Visit, verb: str) -> Change:
    note = visit.text("note")
    if verb == "retry":
        return changes.retry(note, visit.text("budget"), with_cancelled=True)
    if verb in holds.MEANINGS:
        return changes.retry(note, choice="reuse" if verb == "reuse" else "as_new")
    return changes.cancel() if verb == "cancel" else changes.purge()


def count(visit: Visit) -> Response:
    verb, wanted, now = _verb(visit), filters.read(visit), visit.run(queries.now())
    until_ms = visit.number("until") or round(now.timestamp() * 1000)
    narrowed, ids = _narrowed(verb, wanted, until_ms), [*dict.fromkeys(visit.fields.getlist("id"))]
    total, passed = visit.number("total") or 0, visit.number("passed") or 0
    if ids:
        piece, total = Piece([units.name("id", id) for id in ids], 0, None), len(ids)
    elif narrowed.is_counted:
        totals = visit.run(sift.totals(narrowed))
        piece = visit.run(sift.next_piece(narrowed, None, _EXAMPLES))._replace(cursor=None)
        total = sum(totals[state] for state in narrowed.states)
    else:
        piece = visit.run(sift.next_piece(narrowed, visit.text("cursor"), _COUNTED_AT_ONCE))
        total += len(piece.ids)
    examples = visit.run(excerpts.tasks((visit.fields.getlist("example") + piece.ids)[:_EXAMPLES]))
    hold = next((e.hold for e in examples if e.hold and e.hold.cause == wanted.held), None)
    if verb in holds.MEANINGS and hold and not hold.can_choose:
        raise InvalidState(holds.NO_CHOICE)
    return visit.page(
        "bulk_count.html",
        verb=verb,
        fields=filters.fields(wanted),
        states=narrowed.states,
        ids=ids,
        until=until_ms,
        total=total,
        passed=passed + piece.passed,
        extent=visit.run(sift.extent(narrowed)),
        cursor=piece.cursor,
        examples=examples,
        hold=hold,
        meanings=holds.MEANINGS,
        now=now,
    )


def apply(visit: Visit) -> Response:
    verb, wanted, note = _verb(visit), filters.read(visit), visit.text("note")
    if (until_ms := visit.number("until")) is None:
        raise InvalidInput("the tasks must be counted before they are changed")
    narrowed, change = _narrowed(verb, wanted, until_ms), _change(visit, verb)
    counts = (visit.number(name) or 0 for name in ("total", "changed", "kept", "refused"))
    total, changed, kept, refused = counts
    if ids := visit.fields.getlist("id"):
        piece = Piece(ids, 0, None)
    else:
        # Never more than the person agreed to, though a task may have come to match since.
        room = min(max(total - changed - kept - refused, 0), _CHANGED_AT_ONCE)
        piece = visit.run(sift.next_piece(narrowed, visit.text("cursor"), room))
    targets = visit.run(changes.named(change, piece.ids))
    if isinstance(wanted.held, str):
        targets = replace(targets, causes=dict.fromkeys(targets.ids, wanted.held))
    result = visit.run(changes.apply(change, targets, visit.person))
    reasons = [*visit.fields.getlist("reason"), *map(error_text, result.refused.values())]
    return visit.page(
        "bulk_apply.html",
        verb=verb,
        fields=filters.fields(wanted),
        carried={"until": until_ms, "total": total, "note": note, "budget": visit.text("budget")},
        changed=changed + len(result.changed),
        kept=kept + len(result.kept),
        refused=refused + len(result.refused),
        reasons=reasons[:_EXAMPLES],
        cursor=piece.cursor if changed + kept + refused + len(targets.ids) < total else None,
    )
