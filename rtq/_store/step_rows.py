"""Decoding the rows in which a task's steps, spawns and waits are stored."""

from __future__ import annotations

import base64
import json
import re
from typing import Any, NamedTuple

from rtq._connections.ops import pairs, split_row, text
from rtq._core.units import from_ms
from rtq._models.tasks import Answer, Signal, Step
from rtq._store.rows import time_or_none, value_or_bytes

# An agent's adapter names a run by digests, which tell a person nothing. They begin the keys of its
# calls, and end the names of its sleeps. See `_Label` in rtq/contrib/_agent_runs.py.
AGENT_RUN = re.compile(r"[0-9a-f]{10}/[0-9a-f]{10}/(?:[0-9a-f]{10})?/\d+/\S*")


class StepRow(NamedTuple):
    """A row of lua/storage/steps.lua."""

    fields: dict[str, str]
    value: bytes
    size: int = 0
    """How many bytes it takes in Redis."""

    @classmethod
    def of(cls, row: bytes) -> StepRow:
        return cls(*split_row(row), len(row))

    @property
    def call(self) -> dict[str, Any]:
        """What identifies the call in a replay, as rtq/_replay/entries.py stored it."""
        call: dict[str, Any] = json.loads(self.fields.get("call", "{}"))
        return call

    @property
    def order(self) -> tuple[float, ...]:
        """A sort key that puts finished rows in the order in which they finished."""
        number = float(self.fields.get("number", "inf"))
        place = float(self.fields["after"]) + 0.5 if "after" in self.fields else number
        return float(self.fields.get("ended_at", "inf")), place, number

    @property
    def name(self) -> str:
        return str(json.loads(self.fields["name"]))

    @property
    def number(self) -> int:
        return int(self.fields["number"])

    @property
    def question_id(self) -> str:
        """As in lua/scheduling/questions.lua."""
        return self.fields.get("ordinal", f"q{self.number}")

    @property
    def is_of_agent(self) -> bool:
        """An adapter made the call, and stores its result in a form of its own."""
        return bool(AGENT_RUN.search(self.call.get("key", "")))

    @property
    def has_ended(self) -> bool:
        return "ended_at" in self.fields

    @property
    def has_error(self) -> bool:
        """Is its value an error? A step that will be tried again has its last one."""
        return "failed" in self.fields or ("failures" in self.fields and not self.has_ended)

    def result(self) -> Any:
        """The decoded result. The step must have finished without failing."""
        match self.fields["kind"]:
            case "spawn":
                return self.fields["task"]
            case "receive":
                return Signal(self.fields["signal"], value_or_bytes(self.value))
            case "ask":
                return Answer("approved" in self.fields, text(self.value) or None)
        return value_or_bytes(self.value)

    def info(self) -> Step:
        failed, key = self.has_error, self.call.get("key", "null")
        return Step(
            name=AGENT_RUN.sub("run", self.name) if self.fields["kind"] == "sleep" else self.name,
            kind=self.fields["kind"],
            result=self.result() if self.has_ended and not failed else None,
            error=value_or_bytes(self.value)["error"] if failed else None,
            cost=float(self.fields.get("cost", 0)),
            attempt=int(self.fields.get("started_in") or self.fields["attempt"]),
            started_at=from_ms(int(self.fields["started_at"])),
            ended_at=time_or_none(self.fields.get("ended_at")),
            key=None if self.is_of_agent else json.loads(key),
            about=value_or_bytes(base64.b64decode(self.fields.get("about", ""))),
            number=self.number,
            in_doubt="in_doubt" in self.fields,
            undo=self.fields.get("undo"),
            undo_task=self.fields.get("undo_task"),
            failures=int(self.fields.get("failures", 0)),
            max_failures=int(self.fields.get("max_failures", 0)) or None,
            error_kind=self.fields.get("error_kind"),
        )


class StepPage(NamedTuple):
    rows: dict[str, StepRow]
    next: int | None
    """The number at which the next page begins."""

    @classmethod
    def of(cls, named: dict[str, Any]) -> StepPage:
        rows = {key: StepRow.of(row) for key, row in pairs(named.get("rows", ())).items() if row}
        return cls(rows, named.get("next") and int(named["next"]))
