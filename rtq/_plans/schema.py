"""The JSON Schema of a plan.

It describes the plain way to write each field. The reader also takes such slips as "5" for 5.
"""

from __future__ import annotations

from collections.abc import Iterable

from rtq._calls.option_kinds import Schema
from rtq._calls.options import CLEARABLE, OPTIONS
from rtq._plans.entries import COMMAND_FIELDS, FIELDS
from rtq._plans.nodes import MAX_TASKS
from rtq._plans.plan import DEFAULT_FIELDS, PLAN_FIELDS

_TEXT = {"type": "string"}
# The reader takes each of these as the text that was written.
_WORD = {"anyOf": [_TEXT, {"type": "number"}, {"type": "boolean"}]}
_FIELDS: dict[str, tuple[Schema, str]] = {
    "name": (_TEXT, "What other tasks of the plan call it in after."),
    "handler": (_TEXT, "The name of a handler that a worker has."),
    "args": ({"type": "array", "items": {}}, "The handler's arguments, by position."),
    "kwargs": ({"type": "object"}, "The handler's arguments, by name."),
    "command": ({"type": "array", "items": _WORD}, "A program and its arguments, with no shell."),
    "cwd": (_TEXT, "The folder in which the program runs."),
    "env": (
        {"type": "object", "additionalProperties": _WORD},
        "Added to the program's environment.",
    ),
    "outage_pattern": (
        _TEXT,
        "A regular expression. A failing program that prints it has met an outage.",
    ),
    **{name: (option.kind.schema, option.description) for name, option in OPTIONS.items()},
}


def _mapping(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _fields(names: Iterable[str], commands: bool) -> Schema:
    return _mapping(
        {
            name: _FIELDS[name][0] | {"description": _FIELDS[name][1]}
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
        "budget": OPTIONS["budget"].kind.schema | {"description": "For the whole run."},
    }
    return _mapping({name: own[name] for name in PLAN_FIELDS}) | {"required": ["tasks"]}


def _allow_nulls(fields: Schema) -> Schema:
    """Only for files. MCP and the HTTP API cannot clear an option."""
    properties = fields["properties"]
    for name in properties.keys() & CLEARABLE:
        schema, description = _FIELDS[name]
        properties[name] = {"anyOf": [schema, {"type": "null"}], "description": description}
    return fields


def document() -> Schema:
    """Every shape that a plan's file may have."""
    one = {"$ref": "#/$defs/task"}
    by_name = {"type": "object", "additionalProperties": one, "minProperties": 1}
    whole = head({"anyOf": [listed(one), by_name]})
    _allow_nulls(whole["properties"]["defaults"])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "rtq plan",
        "anyOf": [whole, listed(one), one],
        "$defs": {"task": _allow_nulls(task())},
    }
