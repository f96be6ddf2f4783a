"""Task options: checking them, and layering `.using` over a handler's own."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.text import is_printable, quote, storable, suggest
from rtq._core.units import Amount, Duration, Moment

DEFAULT_QUEUE = "default"
DEFAULT_MAX_FAILURES = 3  # As in lua/storage/tasks.lua.
MAX_NEEDS = 16
MAX_PARENTS = 100_000
DEFAULT_MAX_STEPS = 10_000
MAX_FOLLOWUPS = 1_000_000
NO_ARGUMENTS = "is called with no arguments, and finds the failed task in ctx.parents"
_DATE = re.compile(r"\s*\d{4}-\d\d-")
_MAX_UNIQUE = 512
_MAX_HEADERS, _MAX_HEADER_CHARS = 64, 16_384  # W3C baggage alone may take half of that.
_MAX_WITH_REPEATS = 1_000_000  # An endless iterator may never yield a new item.


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


class _Handler(Protocol):
    @property
    def name(self) -> str: ...
    def prepare(self) -> object: ...


class Options(TypedDict, total=False):
    """The options of `@app.task` and `.using`. docs/api.md gives their defaults."""

    queue: str
    priority: int
    max_failures: int
    max_deferrals: int
    backoff: Duration
    max_backoff: Duration
    timeout: Duration
    stall_timeout: Duration | None
    needs: str | Iterable[str] | Mapping[str, int]
    tenant: str | None
    id: str | None
    unique: str | None
    not_before: Moment | None
    delay: Duration | None
    after: str | _HasId | Iterable[str | _HasId] | None
    on_parent_failure: Literal["fail", "run"]
    approval: bool
    budget: Amount | None
    max_followups: int
    max_steps: int
    capture_output: bool
    headers: Mapping[str, str] | None
    kill_after: Duration | None
    on_failure: str | _Handler | None
    expires: Duration | Moment | None
    unique_until: Literal["finished", "started"]


Checked: TypeAlias = dict[str, Any]
"""Options under their stored names, in plain values. None undoes a handler's option."""


def _many(option: str, value: Any, limit: int, check: Callable[[Any], str]) -> list[str]:
    if isinstance(value, str) or hasattr(value, "id"):
        value = [value]
    if not isinstance(value, Iterable) or isinstance(value, bytes):
        raise units.refuse(option, "a list", value)
    items: dict[str, None] = {}
    for count, item in enumerate(value, 1):
        items[check(item)] = None
        if len(items) > limit or count > _MAX_WITH_REPEATS:
            raise InvalidInput(f"{option} takes at most {limit:,} items, and got more")
    return list(items)


def _needs(option: str, value: object) -> list[str]:
    return _many(option, value, MAX_NEEDS, lambda item: units.resource_name(option, item))


def _weights(needs: object) -> dict[str, int]:
    if not isinstance(needs, Mapping):
        return {}
    return {
        units.resource_name("needs", name): units.whole(
            f"the weight of {name} in needs", weight, 1, units.MAX_WEIGHT
        )
        for name, weight in needs.items()
    }


def _parent(item: object) -> str:
    if not (isinstance(item, str) or hasattr(item, "id")):
        raise units.refuse("each item of after", "a task, a call or an id", item)
    return units.name("an id in after", getattr(item, "id", item))


def _unique(option: str, value: object) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= _MAX_UNIQUE and is_printable(value)):
        raise units.refuse(option, f"a key: text of 1 to {_MAX_UNIQUE} printable characters", value)
    return str.__str__(value)


def _headers(option: str, value: object) -> dict[str, str]:
    if not (isinstance(value, Mapping) and len(value) <= _MAX_HEADERS):
        raise units.refuse(option, f"a dict of at most {_MAX_HEADERS} texts", value)
    for name, text in value.items():
        units.name("a header's name", name)
        if not (isinstance(text, str) and storable(text) == text):
            # The value may be a secret.
            raise InvalidInput(f"the header {name!r} must be text, got a {type(text).__name__}")
    if sum(len(name) + len(text) for name, text in value.items()) > _MAX_HEADER_CHARS:
        raise InvalidInput(f"headers take at most {_MAX_HEADER_CHARS:,} characters in all")
    return {str.__str__(name): str.__str__(text) for name, text in value.items()}


def _on_parent_failure(option: str, value: object) -> str | None:
    if value not in ("fail", "run"):
        raise units.refuse(option, "'fail' or 'run'", value)
    return "run" if value == "run" else None


def _on_failure(option: str, value: Any) -> list[Any]:
    """The handler's name, its options, and whether it is known only by that name."""
    if isinstance(value, str):
        return [units.name(option, value), {}, True]
    if not hasattr(value, "prepare"):
        raise units.refuse(option, "a handler, or the name of one", value)
    try:
        template = value.prepare()._template
    except InvalidInput as error:
        raise InvalidInput(f"{option} {NO_ARGUMENTS}, but {error}") from None
    if template.options.get("id") or template.after:
        raise InvalidInput(f"{option} takes a handler with no id or after: each failure has a task")
    return [template.name, template.options, template.by_name]


def _expires(option: str, value: object) -> Checked:
    is_moment = isinstance(value, date) or (isinstance(value, str) and _DATE.match(value))
    if is_moment:
        return {"expires_ms": None, "expires_at": units.moment_ms(option, value)}
    ms = None if value is None else units.positive_duration_ms(option, value)
    return {"expires_ms": ms, "expires_at": None}


def _unique_until(option: str, value: object) -> str | None:
    if value not in ("finished", "started"):
        raise units.refuse(option, "'finished' or 'started'", value)
    return "started" if value == "started" else None


def _flag(default: bool) -> Callable[[str, object], int | None]:
    def check(option: str, value: object) -> int | None:
        if not isinstance(value, bool):
            raise units.refuse(option, "True or False", value)
        return None if value == default else int(value)

    return check


def _whole(low: int, high: int) -> Callable[[str, object], int]:
    return lambda option, value: units.whole(option, value, low, high)


_RULES: dict[str, tuple[str, Callable[[str, object], object]]] = {
    "queue": ("queue", units.name),
    "priority": ("priority", _whole(-100, 100)),
    "max_failures": ("max_failures", _whole(1, 10_000)),
    "max_deferrals": ("max_deferrals", _whole(0, 100_000)),
    "backoff": ("backoff_ms", units.duration_ms),
    "max_backoff": ("max_backoff_ms", units.duration_ms),
    "timeout": ("timeout_ms", units.positive_duration_ms),
    "stall_timeout": ("stall_timeout_ms", units.positive_duration_ms),
    "needs": ("needs", _needs),
    "tenant": ("tenant", units.name),
    "id": ("id", units.name),
    "unique": ("unique", _unique),
    "not_before": ("not_before", units.moment_ms),
    "delay": ("delay_ms", units.duration_ms),
    "after": ("after", lambda option, value: _many(option, value, MAX_PARENTS, _parent)),
    "on_parent_failure": ("on_parent_failure", _on_parent_failure),
    "approval": ("approval", _flag(default=False)),
    "budget": ("budget", units.amount),
    "max_followups": ("max_followups", _whole(0, MAX_FOLLOWUPS)),
    "max_steps": ("max_steps", _whole(1, 1_000_000)),
    "capture_output": ("capture_output", _flag(default=True)),
    "headers": ("headers", _headers),
    "kill_after": ("kill_after_ms", units.positive_duration_ms),
    "on_failure": ("on_failure", _on_failure),
    "unique_until": ("unique_until", _unique_until),
}
_OPTIONAL = {"stall_timeout", "tenant", "id", "unique", "not_before", "delay", "after", "budget"}
_OPTIONAL |= {"headers", "kill_after", "on_failure"}
# What other tools call these options, in lower case and with no separators.
_OTHER_NAMES = {
    "retries": "max_failures",
    "maxretries": "max_failures",
    "eta": "not_before",
    **dict.fromkeys(["linkerror", "errback", "onerror"], "on_failure"),
    "countdown": "delay",
    **dict.fromkeys(
        ["depends", "dependson", "dependencies", "deps", "requires", "parents"], "after"
    ),
    **dict.fromkeys(["timelimit", "softtimelimit"], "timeout"),
}

NAMES = (*_RULES, "expires")


def suggest_name(unknown: str, known: Collection[str]) -> str:
    """A hint at the option or field that was meant, to end a message with."""
    bare = unknown.lower().replace("_", "").replace("-", "")
    return suggest(_OTHER_NAMES.get(bare, unknown), known)


def _unknown(option: str) -> InvalidInput:
    if option in ("mode", "fatal_on"):
        return InvalidInput(
            f"{option} belongs on @app.task, since it depends on the handler's code"
        )
    if option == "bind":
        return InvalidInput("unknown option 'bind'; in the handler, call rtq.current()")
    hint = suggest_name(option, NAMES)
    return InvalidInput(
        f"unknown option {quote(option)}{hint or '; the options are ' + ', '.join(NAMES)}"
    )


def check(given: Mapping[str, object]) -> Checked:
    checked: Checked = {}
    for option, value in given.items():
        if option in _RULES:
            field, rule = _RULES[option]
            checked[field] = None if value is None and option in _OPTIONAL else rule(option, value)
        elif option == "expires":
            checked |= _expires(option, value)
        else:
            raise _unknown(option)
    if weights := _weights(given.get("needs")):
        checked["weights"] = weights
    if checked.get("backoff_ms", 0) > checked.get("max_backoff_ms", float("inf")):
        raise units.refuse(
            "backoff", f"at most max_backoff ({given['max_backoff']!r})", given["backoff"]
        )
    _require_time_to_start(checked)
    return checked


def _require_time_to_start(options: Checked) -> None:
    for gate, end in (("delay_ms", "expires_ms"), ("not_before", "expires_at")):
        if options.get(gate) and options.get(end) and options[end] <= options[gate]:
            raise InvalidInput(
                f"expires must be later than {gate.removesuffix('_ms')}, or the task could never "
                "start; a duration counts from the enqueue"
            )


def layer(base: Checked, over: Checked) -> Checked:
    """`over` replaces `base`, but adds to its needs, their weights and its headers."""
    merged = base | over
    if "needs" in base and "needs" in over:
        merged["needs"] = _needs("needs", base["needs"] + over["needs"])
    if "weights" in base and "weights" in over:
        merged["weights"] = base["weights"] | over["weights"]
    if base.get("headers") and over.get("headers"):
        merged["headers"] = _headers("headers", base["headers"] | over["headers"])
    _require_time_to_start(merged)
    return merged
