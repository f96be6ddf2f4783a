"""Sequences for every front end: lists, timelines and streams with secrets masked, and changes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from rtq._connections.ops import Op
from rtq._core.text import plural
from rtq._models.sequences import SequenceEntry, SequenceInfo
from rtq._models.tasks import TaskInfo
from rtq._operator.secrets import masked
from rtq._operator.tasks import excerpts
from rtq._operator.tasks.transcript import MaskingFollower, Passage, Transcript
from rtq._store import sequences as stored
from rtq._store.requests import Intent
from rtq._store.sequence_streams import Cursor, SequenceFollower
from rtq._wording.words import relative

check_key, info = stored.check_key, stored.info

_ENTRIES_PER_TURN = 2000


class MaskingSequenceFollower(SequenceFollower):
    turn_follower = MaskingFollower


class TurnReport(NamedTuple):
    number: int
    task: TaskInfo
    ended_as: str | None
    """None while the task has the turn. Its state may differ, if it has been retried since."""


class Timeline(NamedTuple):
    info: SequenceInfo
    turns: list[TurnReport]
    """Oldest first."""
    has_earlier: bool
    waiting: list[TaskInfo]
    """The first tasks in line behind the current one, and then the first that have yet to join."""

    @property
    def more_waiting(self) -> int:
        return self.info.waiting_count + self.info.coming_count - len(self.waiting)


def page(
    count: int, skip: int = 0, tenant: str | None = None
) -> Op[tuple[int, list[SequenceInfo]]]:
    """How many sequences there are, and some of them, most recently active first."""
    scan = stored.of_tenant(tenant, count) if tenant else stored.recent(count, skip)
    total, keys = yield from scan
    found = yield from stored.briefs(keys)
    return total, sorted(found, key=lambda each: each.active_at or 0, reverse=True)


def timeline(key: str, count: int, before: int | None = None) -> Op[Timeline]:
    """The last `count` turns, or the last before the turn with that number."""
    info = yield from stored.info(key)
    turns = yield from stored.last_turns(key, count + 1, before)
    shown, waiting = turns[-count:], [*info.waiting, *info.coming][:count]
    found = yield from excerpts.tasks([*{each.task for each in shown}, *waiting])
    tasks = {each.id: each for each in found}
    return Timeline(
        replace(info, state=masked(info.state)),
        [TurnReport(it.number, tasks[it.task], it.state) for it in shown if it.task in tasks],
        has_earlier=len(turns) > count,
        waiting=[tasks[id] for id in waiting if id in tasks],
    )


def still_counting(entries: Iterable[SequenceEntry]) -> list[SequenceEntry]:
    """The entries that no later attempt has made void."""
    kept: list[SequenceEntry] = []
    for entry in entries:
        if entry.kind == "attempt":
            kept = [each for each in kept if each.cursor <= entry.value]
        else:
            kept.append(entry)
    return kept


def passages_of(key: str, turn: TurnReport) -> Op[tuple[list[Passage], bool]]:
    """The start of what was streamed in a turn, and whether there is more."""
    follower = MaskingSequenceFollower(key, str(Cursor(turn.number, 0)))
    entries: list[SequenceEntry] = []
    while len(entries) < _ENTRIES_PER_TURN and not (entries and entries[-1].kind == "end"):
        read = yield from follower.read(_ENTRIES_PER_TURN - len(entries))
        if not (read and read[0].task == turn.task.id):
            break
        entries += read
    shown = [each for each in still_counting(entries) if each.kind != "end"]
    return Transcript().add(shown), len(entries) >= _ENTRIES_PER_TURN


def summary(info: SequenceInfo, now: datetime) -> str:
    if not info.active_at:
        return "No state and no task are stored under this key."
    words = [f"Task {info.current} has the turn." if info.current else "It is idle."]
    if info.waiting_count:
        words.append(f"Behind it: {plural(info.waiting_count, 'task')}.")
    if info.coming_count:
        words.append(f"Yet to join: {plural(info.coming_count, 'task')}.")
    if info.saved_at and info.state_bytes:
        words.append(f"Task {info.saved_by} saved its state {relative(info.saved_at, now)}.")
    return " ".join(words)


class SequenceChange(NamedTuple):
    changed: bool
    words: str


def cancel(
    key: str, by: str, intent: Intent | None = None, stamp: str | None = None
) -> Op[SequenceChange]:
    changed = yield from stored.cancel(key, by, intent, stamp)
    words = f"Cancelled the tasks of {key}." if changed else f"{key} has no unfinished task."
    return SequenceChange(changed, words)


def delete(key: str, by: str, intent: Intent | None = None) -> Op[SequenceChange]:
    changed = yield from stored.delete(key, by, intent)
    words = f"Deleted {key}." if changed else f"{key} has no state and no task."
    return SequenceChange(changed, words)
