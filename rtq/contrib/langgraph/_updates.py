"""What a node returns, as it is stored.

Many nodes return `state["messages"] + [reply]`, or the whole state. Storing that each time would
take quadratic space, so a large value that the node was given is stored as a reference to it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langgraph.types import Send
from pydantic import BaseModel

from rtq._codec.annotations import NoLongerFits
from rtq._core.errors import Unstorable
from rtq.contrib._agent_values import TAG, Plain
from rtq.contrib.langgraph._interrupts import Verdict

_SMALL_TEXT, _SMALL_COLLECTION = 256, 3


class Updates(Plain):
    def __init__(self, state: Any) -> None:
        """`state` is what the node is given."""
        self._given = _fields(state)
        # A node may change a list in place, and a stored update is loaded onto the list as it was.
        self._original = {
            name: each.copy() if type(each) in (list, dict) else each
            for name, each in self._given.items()
        }
        self._before: dict[str, Any] = {}
        self._returned: set[int] = set()
        self._returned_names: set[str] = set()

    def note_state(self) -> None:
        """Call this before the node runs, since it may change its state in place."""
        for name, value in self._given.items():
            with suppress(Unstorable):
                self._before[name] = Plain().dump(value)

    def changed_in_place(self) -> str | None:
        """After `dump`: a field that the node has changed in place, and has not returned so.
        LangGraph keeps such a change, and a replay would not."""
        for name, before in self._before.items():
            value = self._given[name]
            if id(value) in self._returned or (after := Plain().dump(value)) == before:
                continue
            if name not in self._returned_names or type(value) not in (list, dict):
                return name
            old = dict(enumerate(before)) if isinstance(before, list) else before
            new = enumerate(after) if isinstance(after, list) else after.items()
            changed = [at for at, each in new if at not in old or old[at] != each]
            if TAG in after or not all(id(value[at]) in self._returned for at in changed):
                return name
        return None

    def _dump_fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        self._returned_names.update(fields)
        return super()._dump_fields(fields)

    def dump(self, value: Any) -> Any:
        self._returned.add(id(value))
        least = _SMALL_TEXT if isinstance(value, str) else _SMALL_COLLECTION
        if type(value) in (str, list, dict) and len(value) >= least:
            for name, before in self._before.items():
                if (rest := self._beyond(self._given[name], before, value)) is not None:
                    self._returned.add(id(self._given[name]))
                    return {TAG: "state", "field": name, "rest": self._dump_whole(rest)}
        return self._dump_whole(value)

    def _dump_whole(self, value: Any) -> Any:
        if isinstance(value, Send):
            fields = {"node": value.node, "arg": value.arg, "timeout": value.timeout}
            return {TAG: "send", **self._dump_fields(fields)}
        if isinstance(value, Verdict):
            return {TAG: "verdict", "fields": self._dump_fields(value)}
        return super().dump(value)

    def _beyond(self, given: Any, before: Any, value: Any) -> Any:
        """What `value` has after the whole of a field as it was. None if it does not begin so."""
        if type(given) is not type(value) or not before or len(before) > len(value):
            return None
        count = len(before)
        if isinstance(value, str):
            return value[count:] if count >= _SMALL_TEXT and value.startswith(before) else None
        if isinstance(value, list):
            first, rest = value[:count], value[count:]
        else:
            items = list(value.items())
            first, rest = dict(items[:count]), dict(items[count:])  # type: ignore[assignment]
        with suppress(Unstorable):  # It may be a list of Sends.
            return rest if Plain().dump(first) == before else None
        return None

    def load(self, data: Any) -> Any:
        tag = data.get(TAG) if isinstance(data, dict) else None
        if tag == "verdict":
            return Verdict(self.load(data["fields"]))
        if tag == "send":
            return Send(data["node"], self.load(data["arg"]), timeout=self.load(data["timeout"]))
        if tag != "state":
            return super().load(data)
        given: Any = self._original.get(data["field"])
        rest = self.load(data["rest"])
        if type(given) is not type(rest):
            raise NoLongerFits(f"the state's field {data['field']!r} has gone, or has another type")
        return given | rest if isinstance(rest, dict) else given + rest


def _fields(state: Any) -> dict[str, Any]:
    if isinstance(state, dict | BaseModel):
        return {name: each for name, each in dict(state).items() if isinstance(name, str)}
    if dataclasses.is_dataclass(state):
        return {each.name: getattr(state, each.name) for each in dataclasses.fields(state)}
    return {"": state}
