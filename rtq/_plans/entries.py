"""One task of a plan."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from rtq._core import options as task_options
from rtq._core import units, values
from rtq._core.calls import COMMAND, Call, Template
from rtq._core.commands import encode_command
from rtq._core.errors import InvalidInput
from rtq._core.options import Checked
from rtq._core.text import suggest
from rtq._plans.nodes import Node, PlanError

COMMAND_FIELDS = ("cwd", "env", "outage_pattern")
_HANDLER_FIELDS = ("args", "kwargs")
FIELDS = ("name", "handler", "command", *_HANDLER_FIELDS, *COMMAND_FIELDS, *task_options.NAMES)
_TEXT = {
    "name",
    "handler",
    "id",
    "queue",
    "unique",
    "not_before",
    "budget",
    "cwd",
    "outage_pattern",
}
_TEXT_LISTS = {"needs", "after", "command"}
_YES_OR_NO = {"yes": True, "on": True, "no": False, "off": False}


@dataclass
class Entry:
    name: str | None
    line: int
    template: Template
    payload: bytes
    after_line: int


def text_of(field: str, node: Node) -> str:
    if node.text is None:
        raise PlanError(node.line, f"{field} takes text; quote a value that holds ': ', [ or {{")
    # Names go into ids, which take no spaces.
    return "-".join(node.text.split()) if field in ("name", "after") else node.text


def _value(field: str, node: Node) -> Any:
    if field in _TEXT:
        return text_of(field, node)
    if field in _TEXT_LISTS and isinstance(node.value, list):
        return [text_of(field, item) for item in node.value]
    if field in _TEXT_LISTS:
        return text_of(field, node)
    if field == "env" and isinstance(node.value, dict):
        return {name: text_of("env", item) for name, item in node.value.items()}
    if field == "approval" and node.text:
        return _YES_OR_NO.get(node.text.lower(), node.value)
    if field == "priority" and re.fullmatch(r"\+[0-9]{1,3}", node.text or ""):
        return int(node.value)
    return node.plain()


def fields_of(what: str, node: Node, known: tuple[str, ...]) -> dict[str, Node]:
    """A mapping's fields. One left empty counts as not given."""
    if not isinstance(node.value, dict):
        raise PlanError(node.line, f"{what} must be a mapping, with fields such as {known[1]!r}")
    for field, item in node.value.items():
        if field not in known:
            hint = suggest(field, known) or f"; the fields are {', '.join(known)}"
            raise PlanError(item.line, f"unknown field {field!r} in {what}{hint}")
    return {field: item for field, item in node.value.items() if item.value is not None}


def options_of(fields: dict[str, Node]) -> Checked:
    given = {
        field: _value(field, node) for field, node in fields.items() if field in task_options.NAMES
    }
    so_far = {}
    for field, value in given.items():  # One more at a time, to find the line at fault.
        so_far[field] = value
        try:
            task_options.check({field: value} if "backoff" not in field else so_far)
        except InvalidInput as error:
            raise PlanError(fields[field].line, str(error)) from None
    return task_options.check(given)


def _payload(fields: dict[str, Node], defaults: dict[str, Node]) -> bytes:
    kind, foreign = (
        ("command", _HANDLER_FIELDS) if "command" in fields else ("handler", COMMAND_FIELDS)
    )
    for field in foreign:
        if field in fields:
            raise PlanError(fields[field].line, f"{field} does not go with {kind}")
    if kind == "command":
        given = defaults | fields
        extras = {field: _value(field, given[field]) for field in COMMAND_FIELDS if field in given}
        return encode_command(_value("command", fields["command"]), **extras)
    args = fields["args"].plain() if "args" in fields else []
    kwargs = fields["kwargs"].plain() if "kwargs" in fields else {}
    if not isinstance(args, list):
        raise PlanError(fields["args"].line, "args must be a list; named arguments go in kwargs")
    if not isinstance(kwargs, dict):
        raise PlanError(fields["kwargs"].line, "kwargs must be a mapping")
    return values.encode_arguments(tuple(args), kwargs)


def read_entry(node: Node, defaults: dict[str, Node]) -> Entry:
    fields = fields_of("a task", node, FIELDS)
    if ("handler" in fields) == ("command" in fields):
        raise PlanError(node.line, "a task takes either handler or command")
    options = task_options.layer(options_of(defaults), options_of(fields))
    what = fields.get("handler") or fields["command"]
    try:
        template = Template(COMMAND, options)
        if "handler" in fields:
            template = Template(
                units.name("handler", _value("handler", what)), options, by_name=True
            )
        payload = _payload(fields, defaults)
    except PlanError:
        raise
    except InvalidInput as error:
        raise PlanError(what.line, str(error)) from None
    name = _value("name", fields["name"]) if "name" in fields else None
    return Entry(name, node.line, template, payload, fields.get("after", node).line)


def call_of(plain: object) -> Call[Any]:
    """The call that a task's fields describe, given as plain values."""
    entry = read_entry(Node.of(plain), {})
    return Call(entry.template, entry.payload)
