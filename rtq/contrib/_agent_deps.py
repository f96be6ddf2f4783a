"""The object that a run shares with its tools. A replay would skip a step's change to it."""

from __future__ import annotations

import dataclasses
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from enum import Enum
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from rtq._codec.values import MAX_DEPTH
from rtq._replay.digests import digest
from rtq._replay.entries import Entry
from rtq._replay.steps import Unchanging
from rtq._runner.app_code import is_library
from rtq.contrib._agent_runs import PerAttempt


class DepsWatch(PerAttempt):
    _plain_tools_begun = _plain_tools_running = 0
    """These count the calls of tools that do not run as steps."""

    @contextmanager
    def running_plain_tool(self) -> Iterator[None]:
        self._plain_tools_begun += 1
        self._plain_tools_running += 1
        try:
            yield
        finally:
            self._plain_tools_running -= 1

    def unchanging(self, deps: object, name: str, as_no_step: str) -> Unchanging:
        """For a tool's step. `name` is what the framework calls the deps."""
        first_seen: list[int] = []

        def digests() -> tuple[str, ...] | None:
            # A tool that is not a step may change the deps, and may run beside this one.
            first_seen.append(self._plain_tools_begun)
            is_shared = self._plain_tools_running or first_seen[0] != self._plain_tools_begun
            return None if is_shared else (digest(_data_in(deps)),)

        def describe_change(entry: Entry, _: int) -> str:
            return (
                f"the tool of the step {entry.name!r} changed {name}, and a replay would skip that "
                f"change; let it return the value, or {as_no_step}"
            )

        return Unchanging(digests, describe_change)


def _data_in(value: Any, outer: tuple[int, ...] = ()) -> object:
    """The data in the deps. Clients and the like change as they are used, and are left out."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if id(value) in outer or len(outer) > MAX_DEPTH:
        return None
    inside = (*outer, id(value))
    if isinstance(value, Mapping):
        return [[_data_in(key, inside), _data_in(item, inside)] for key, item in value.items()]
    if isinstance(value, list | tuple | deque | Set):
        return [_data_in(item, inside) for item in value]
    if type(value).__module__ in ("datetime", "decimal", "uuid") or isinstance(value, Enum):
        return str(value)
    if isinstance(value, BaseModel):
        names = list(type(value).model_fields)
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        is_the_deps = not outer and not _is_from_a_library(type(value))
        names = list(getattr(value, "__dict__", ())) if is_the_deps else []
    public = (name for name in names if not name.startswith("_"))
    return {name: _data_in(getattr(value, name, None), inside) for name in public}


def _is_from_a_library(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind is not SimpleNamespace and (file is None or is_library(file))
