"""Retrying, cancelling or purging many tasks: first they are counted, then those are changed.

Both go in pieces. The form that asks for confirmation holds the counted ids. If the count took
several pieces, Redis holds them, and the form names them. So any process can take the next piece.
"""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import replace
from functools import partial

from starlette.responses import Response

from rtq._core import units
from rtq._core.errors import Error, InvalidInput, InvalidState
from rtq._models.tasks import FINISHED, UNFINISHED, State
from rtq._operator.changing import changes
from rtq._operator.changing.changes import CancelledWithSpawner, Change, Intent, Reach, Result
from rtq._operator.secrets import error_text
from rtq._operator.tasks import excerpts, holds, sift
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
_RUNNING = (State.CLAIMED, State.IN_PROGRESS)
_BOUNDS = ("budget", "max_followups")
_AT_ONCE, _EXAMPLES = 1000, 5


def verbs_for(wanted: Filter) -> list[str]:
    """A choice for held tasks is offered for one cause at a time, since each needs thought."""
    verbs = [verb for verb, states in _STATES.items() if {*states} & {*wanted.possible_states}]
    return [verb for verb in verbs if verb not in holds.MEANINGS or isinstance(wanted.held, str)]


def _asked(visit: Visit) -> tuple[str, Filter]:
    """The verb, and the filter narrowed to the states that the verb applies to."""
    verb, wanted = visit.name("verb"), filters.read(visit)
    if verb not in _STATES:
        raise units.refuse("verb", " or ".join(_STATES), verb)
    if verb in holds.MEANINGS and not isinstance(wanted.held, str):
        raise InvalidInput("a choice for held tasks must name their cause")
    if verb not in verbs_for(wanted):
        raise InvalidInput(f"to {verb} a task, its state must be {' or '.join(_STATES[verb])}")
    # As in the CLI, a retry takes cancelled tasks only if they are asked for.
    asked = [State.FAILED] if verb == "retry" and not wanted.states else wanted.possible_states
    states = tuple(state for state in asked if state in _STATES[verb])
    return verb, replace(wanted, states=states, own_failures=verb == "retry")


def _change(visit: Visit, verb: str) -> Change:
    note = visit.text("note")
    if verb == "retry":
        cap = visit.number("max_followups")
        return changes.retry(note, visit.text("budget"), max_followups=cap, with_cancelled=True)
    if verb in holds.MEANINGS:
        return changes.retry(note, choice="reuse" if verb == "reuse" else "as_new")
    return changes.cancel() if verb == "cancel" else changes.purge()


def _apply(visit: Visit, intent: Intent, *, dry_run: bool = False) -> Result:
    """Change the tasks that `intent.states` names."""
    verb, wanted = _asked(visit)
    change = _change(visit, verb)
    targets = visit.run(changes.named(change, intent.states))
    targets = replace(targets, spares_undos=not wanted.name)
    if isinstance(wanted.held, str):
        targets = replace(targets, causes=dict.fromkeys(targets.ids, wanted.held))
    return visit.run(changes.apply(change, targets, visit.person, intent=intent, dry_run=dry_run))


def _ticked(visit: Visit) -> dict[int, dict[str, str]]:
    """The states of the ticked tasks, by the time at which their rows were read."""
    rows = defaultdict[int, dict[str, str]](dict)
    for tick in visit.fields.getlist("ticked"):
        match tick.split(" "):
            case [seen_at, state, id] if state in list(State):
                states = " ".join(_RUNNING) if state in _RUNNING else state
                rows[visit.whole_number("ticked", seen_at)][id] = states
            case _:
                raise units.refuse("ticked", "a row of the list", tick)
    return rows


def _still_as_ticked(visit: Visit) -> tuple[list[str], list[Error]]:
    """The ticked tasks that the change applies to, and why it leaves each of the others."""
    ids, refusals = list[str](), list[Error]()
    for seen_at, states in _ticked(visit).items():
        result = _apply(visit, Intent("", seen_at, states), dry_run=True)
        ids += result.changed
        refusals += result.refused.values()
    return ids, refusals


def count(visit: Visit) -> Response:
    verb, wanted = _asked(visit)
    began = visit.number("began") or visit.read_at
    wanted, ticks = replace(wanted, until_ms=began), visit.fields.getlist("ticked")
    total, subtasks, passed, pieces = visit.counts("total", "subtasks", "passed", "pieces")
    ids, left = _still_as_ticked(visit)
    ids = ids or [units.name("id", id) for id in dict.fromkeys(visit.fields.getlist("id"))]
    if is_chosen := bool(ids or ticks):
        piece = Piece(ids, 0, None)
    else:
        piece = visit.run(sift.next_piece(wanted, visit.text("cursor"), _AT_ONCE))
    reach = Reach()
    if verb == "cancel":
        also_counted = None if is_chosen else partial(sift.matching, wanted)
        found = visit.run(changes.cancel_reach(piece.ids, leave_out=also_counted))
        # A task may depend on tasks of several pieces, so a sum would count it several times.
        is_whole = not (piece.cursor or pieces)
        reach = Reach(subtasks + found.subtasks, found.dependants if is_whole else 0)
    name = units.name("count", visit.text("count") or os.urandom(8).hex())
    if piece.ids and (piece.cursor or pieces) and not visit.console.read_only:
        visit.run(changes.keep_counted(f"{name} {pieces}", piece.ids))
        pieces += 1
    examples = visit.run(excerpts.tasks((visit.fields.getlist("example") + piece.ids)[:_EXAMPLES]))
    hold = next((e.hold for e in examples if e.hold and e.hold.cause == wanted.held), None)
    if verb in holds.MEANINGS and hold and not hold.can_choose:
        raise InvalidState(holds.NO_CHOICE)
    return visit.page(
        "bulk_count.html",
        bounds={name: visit.text(name) for name in _BOUNDS},
        verb=verb,
        fields=filters.fields(visit),
        states=wanted.states,
        ticks=[tick for tick in ticks if tick.rpartition(" ")[2] in ids],
        is_chosen=is_chosen,
        left=[*map(error_text, left)],
        ids=[] if pieces or ticks else piece.ids,
        count=name,
        pieces=pieces,
        began=began,
        total=total + len(piece.ids),
        reach=reach,
        passed=passed + piece.passed,
        extent=visit.run(sift.extent(wanted)) if piece.cursor else None,
        cursor=piece.cursor,
        examples=examples,
        hold=hold,
        meanings=holds.MEANINGS,
    )


def apply(visit: Visit) -> Response:
    verb, wanted = _asked(visit)
    piece, pieces = visit.counts("piece", "pieces")
    changed, kept, left = visit.counts("changed", "kept", "left")
    subtasks, dependants = visit.counts("subtasks", "dependants")
    ids = visit.fields.getlist("id")
    if pieces:
        ids = visit.run(changes.counted(f"{visit.name('count')} {piece}"))
    states = dict.fromkeys(ids, " ".join(wanted.states))
    for ticked in _ticked(visit).values():
        states |= ticked
    result = _apply(visit, replace(visit.intent, states=states))
    # A subtask that its spawner's cancel reached first counts as changed, and not as refused.
    early = sum(isinstance(why, CancelledWithSpawner) for why in result.refused.values())
    refusals = [why for why in result.refused.values() if not isinstance(why, CancelledWithSpawner)]
    visit.console.note_change()
    return visit.page(
        "bulk_apply.html",
        verb=verb,
        fields=filters.fields(visit),
        carried={name: visit.text(name) for name in ("seen", "count", "pieces", "note", *_BOUNDS)},
        total=visit.number("total") or 0,
        piece=piece + 1 if piece + 1 < pieces else None,
        changed=changed + len(result.changed) + early,
        subtasks=subtasks + result.reach.subtasks,
        dependants=dependants + result.reach.dependants,
        early=early + (visit.number("early") or 0),
        kept=kept + len(result.kept),
        left=left + len(refusals),
        reasons=[*visit.fields.getlist("reason"), *map(error_text, refusals)][:_EXAMPLES],
    )
