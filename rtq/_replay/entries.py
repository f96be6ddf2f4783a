"""A call as the handler makes it, which is an `Entry`, and as it is stored, a `Record`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rtq._calls.calls import lines
from rtq._replay.branches import Place
from rtq._store.step_rows import AGENT_RUN, StepRow

EFFECTS = ("step", "spawn")
"""The kinds of call that have side effects, and so must never be repeated."""

_NOUNS = {"ask": "question", "spawn": "spawn of", "changed": "guard", "result": "wait for task"}


class Identity(NamedTuple):
    """What a call is found by."""

    outer: str | None
    """The row key of the step that it is inside."""
    kind: str
    name: str
    """Not always the name that people see. It is empty for a question with a key."""
    key: str | None
    """As JSON."""
    arguments: tuple[str, ...] | None
    """A digest of each argument. None if they are unknown."""
    nth: int
    """Tells identical calls apart, by the order in which they are made."""

    def for_lookup(self) -> Identity:
        """A call with a key is found without its arguments. A question's `about` always counts."""
        is_exact = not self.key or self.kind == "ask" or self.arguments is None
        return self if is_exact else self._replace(arguments=None)

    @classmethod
    def from_plain(cls, plain: list[Any]) -> Identity:
        outer, kind, name, key, arguments, nth = plain
        return cls(outer, kind, name, key, None if arguments is None else tuple(arguments), nth)


class Alias(NamedTuple):
    """A second identity by which a stored call is found, as after `retry --reuse`."""

    identity: Identity
    varies_in: str | None = None
    """A build in which that call's arguments may differ at every attempt, as a timestamp does."""


@dataclass(frozen=True, eq=False, slots=True)
class Record:
    row_key: str
    row: StepRow | None
    """None for a step that has not ended, and is known only from the stored steps inside it."""
    number: int
    identity: Identity
    branch: str | None = None
    build: str | None = None
    """Release 1.1 stored no build, no branch and no arguments."""
    is_inserted: bool = False
    """It was stored after calls that come later in the handler, so it does not move the mark."""
    during: str | None = None
    """The step that was running, if the call came from a thread whose step is unknown."""
    alias: Alias | None = None
    is_released: bool = False
    inner_row_key: str = ""
    """For a step with no row yet: the key of a row that was stored inside it."""

    @property
    def current(self) -> Identity:
        return self.alias.identity if self.alias else self.identity

    def has(self, flag: str) -> bool:
        return self.row is not None and flag in self.row.fields

    def __str__(self) -> str:
        name = self.row.name if self.row else self.identity.name
        return f"{_describe(self.identity, name)} (number {self.number})"


def records_in(row_key: str, row: StepRow) -> Iterator[Record]:
    """The steps that a row's call was inside, outermost first, and then that call."""
    fields, number = row.fields, row.number
    call, released = row.call, fields.get("released_outer", "").split()
    for key, identity, branch in call.get("within", ()):
        yield Record(
            *(key, None, number, Identity.from_plain(identity), branch, call["build"]),
            is_released=key in released,
            inner_row_key=row_key,
        )
    kind, key = fields["kind"], call.get("key")
    name = call.get("found_as", row.name)
    parts = [call.get("outer"), kind, name, key, call.get("arguments"), call.get("nth", 0)]
    also = json.loads(fields.get("also", "null"))
    yield Record(
        *(row_key, row, number, Identity.from_plain(parts), call.get("branch"), call.get("build")),
        is_inserted="inserted" in fields,
        during=call.get("during"),
        alias=also and Alias(Identity.from_plain(also[0]), also[1]),
        is_released="released" in fields,
    )


@dataclass(eq=False, slots=True)
class Entry:
    name: str
    identity: Identity
    row_key: str
    stored: Record | None
    name_argument: Callable[[int], str] = lambda position: f"argument {position + 1}"
    outer: Entry | None = None
    """The step that it is inside. With `is_beside`, this is a guess."""
    is_beside: bool = False
    """It is made in a thread that does not know its step, while `outer` is running."""
    is_async: bool = False
    place: Place = field(init=False)
    """Where the handler awaits the call or, before that, where it made the call."""
    handling: list[BaseException] = field(default_factory=list)
    """The exceptions that the handler was handling when it made the call."""
    began_at: float = 0.0
    is_admitted: bool = False
    """It may go ahead: it matches a stored call, or no stored call blocks it."""
    is_inserted: bool = False
    replaces: bool = False
    """It is a question that is asked in place of an earlier one."""
    has_inner_calls: bool = False
    tries: int = 0
    """How many times this attempt has called the step's function."""
    is_guarded: bool = False
    """It is a step with `once` or `undo`, so a cancel of its task lets it finish."""
    oldest_inside: int | None = None
    """The lowest number among the stored steps inside it."""
    has_completed: bool = False
    is_cancelled: bool = False
    error: BaseException | None = None
    """What it has raised in the handler."""

    @property
    def kind(self) -> str:
        return self.identity.kind

    @property
    def row(self) -> StepRow | None:
        return self.stored.row if self.stored else None

    @property
    def can_pause(self) -> bool:
        """A sync call on an event loop must not wait for other branches, since it blocks them."""
        return self.is_async or self.place.branch.task is None

    def lines(self, build: str, **fields: object) -> str:
        """The fields of its row."""
        identity = self.identity
        call = {
            "outer": identity.outer,
            "key": identity.key,
            "found_as": identity.name if identity.name != self.name else None,
            "arguments": identity.arguments,
            "nth": identity.nth,
            "branch": self.place.branch.path,
            "build": build,
            "during": self.outer.row_key if self.outer and self.is_beside else None,
            "within": self._within() or None,
        }
        known = {name: value for name, value in call.items() if value is not None}
        own = {"kind": self.kind, "name": json.dumps(self.name), "call": compact(known)}
        flags = {"replaces": self.replaces, "inserted": self.is_inserted}
        return lines(own | {name: 1 for name, is_set in flags.items() if is_set} | fields)

    def note_inside(self, number: int) -> None:
        self.oldest_inside = min(number, self.oldest_inside or number)
        if self.outer:
            self.outer.note_inside(number)

    def outer_keys(self) -> list[str]:
        """The row keys of the steps that it is inside, outermost first."""
        return [*self.outer.outer_keys(), self.outer.row_key] if self.outer else []

    def _within(self) -> list[list[object]]:
        outer = self.outer
        if outer is None:
            return []
        return [*outer._within(), [outer.row_key, outer.identity, outer.place.branch.path]]

    def __str__(self) -> str:
        return _describe(self.identity, self.name)


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _describe(identity: Identity, name: str) -> str:
    shown = name if len(name) <= 80 else f"{name[:79]}…"
    key = identity.key
    keyed = f" with the key {key[:80]}" if key and not AGENT_RUN.search(key) else ""
    return f"{_NOUNS.get(identity.kind, identity.kind)} {shown!r}{keyed}"
