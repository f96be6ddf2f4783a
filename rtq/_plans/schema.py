"""The JSON Schema of a plan, made from the tables that its reader uses.

It describes the plain way to write each field. The reader also takes such slips as "5" for 5.
"""

from __future__ import annotations

from collections import abc
from types import UnionType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin, get_type_hints

from rtq._calls.options import Options
from rtq._plans.entries import COMMAND_FIELDS, FIELDS
from rtq._plans.nodes import MAX_TASKS
from rtq._plans.plan import DEFAULT_FIELDS, PLAN_FIELDS

Schema: TypeAlias = dict[str, Any]

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_AS_WRITTEN = str | float | bool  # In YAML, these become text as they were written.
_HINTS = get_type_hints(Options) | {
    "name": str,
    "handler": str,
    "args": list[Any],
    "kwargs": dict[str, Any],
    "command": list[_AS_WRITTEN],
    "cwd": str,
    "env": dict[str, _AS_WRITTEN],
    "outage_pattern": str,
}
_MEANINGS = {
    "name": "What other tasks of the plan call it in after.",
    "handler": "The name of a handler that a worker has.",
    "args": "The handler's arguments, by position.",
    "kwargs": "The handler's arguments, by name.",
    "command": "A program and its arguments. There is no shell.",
    "cwd": "The folder in which the program runs.",
    "env": "Added to the program's environment.",
    "outage_pattern": "A regular expression. A failing program that prints it has met an outage.",
    "queue": "The queue in which it waits.",
    "priority": "From -100 to 100; higher goes first.",
    "max_failures": "How often it may fail.",
    "max_deferrals": "How often it may be put off, as by an outage.",
    "backoff": "The pause after its first failure: seconds, or text such as 90s.",
    "max_backoff": "The longest pause after a failure.",
    "timeout": "How long an attempt may take: seconds, or text such as 1h30m.",
    "stall_timeout": "How long an attempt may be silent.",
    "needs": "Resources, not tasks: a list, or a mapping to how much of each it takes.",
    "tenant": "Tenants share a queue fairly.",
    "id": "Submitting an id that exists changes nothing.",
    "unique": "A key that one unfinished task holds at a time.",
    "not_before": "A moment such as 2027-01-04T09:00Z.",
    "delay": "How long it waits before it may start.",
    "after": "What must complete first: names from this plan, or ids of stored tasks.",
    "on_parent_failure": "Whether it fails or runs if a task in after does not complete.",
    "approval": "It waits for a person before it starts.",
    "budget": "What it may spend, with its subtasks and follow-ups.",
    "max_followups": "How many subtasks and follow-ups it may have, at any depth.",
    "max_steps": "How many steps, spawns and waits it may store.",
    "capture_output": "Whether what it prints and logs is kept.",
    "headers": "Text for middleware, such as a trace's id.",
    "kill_after": "How long a handler that must stop has to clean up.",
    "on_failure": "A handler that gets a task if this one fails for good.",
    "expires": "A duration or a moment. It is cancelled unless it has started by then.",
    "unique_until": "When its unique key is freed.",
}


def _of_hint(hint: Any) -> Schema | None:
    """None for what only Python can write, such as a timedelta."""
    kind, parts = get_origin(hint), get_args(hint)
    if hint is Any:
        return {}
    if hint in _JSON_TYPES:
        return {"type": _JSON_TYPES[hint]}
    if kind is Literal:
        return {"enum": list(parts)}
    if kind in (dict, abc.Mapping):
        return {"type": "object", "additionalProperties": _of_hint(parts[1])}
    if kind in (list, abc.Iterable):
        return {"type": "array", "items": _of_hint(parts[0])}
    if kind in (Union, UnionType):
        choices = list(filter(None, map(_of_hint, parts)))
        return choices[0] if len(choices) == 1 else {"anyOf": choices}
    return None


def _mapping(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _fields(names: abc.Iterable[str], commands: bool) -> Schema:
    return _mapping(
        {
            name: (_of_hint(_HINTS[name]) or {}) | {"description": _MEANINGS.get(name, "")}
            for name in names
            if commands or name not in ("command", *COMMAND_FIELDS)
        }
    )


def task(*, commands: bool = True) -> Schema:
    either = {"oneOf": [{"required": ["handler"]}, {"required": ["command"]}]}
    return _fields(FIELDS, commands) | (either if commands else {"required": ["handler"]})


def listed(task: Schema) -> Schema:
    return {"type": "array", "items": task, "minItems": 1, "maxItems": MAX_TASKS}


def head(tasks: Schema, *, commands: bool = True) -> Schema:
    """A plan as a mapping, whose field `tasks` has that schema."""
    own = {
        "id": {
            "type": "string",
            "description": "The run's id. Each task's is then ID/NAME, so submitting the plan "
            "again changes nothing.",
        },
        "tasks": tasks,
        "defaults": _fields(DEFAULT_FIELDS, commands) | {"description": "For every task."},
        "budget": (_of_hint(_HINTS["budget"]) or {}) | {"description": "For the whole run."},
    }
    return _mapping({name: own[name] for name in PLAN_FIELDS}) | {"required": ["tasks"]}


def document() -> Schema:
    """Every shape that a plan's file may have."""
    one = {"$ref": "#/$defs/task"}
    by_name = {"type": "object", "additionalProperties": one, "minProperties": 1}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "rtq plan",
        "anyOf": [head({"anyOf": [listed(one), by_name]}), listed(one), one],
        "$defs": {"task": task()},
    }
