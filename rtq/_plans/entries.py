"""One task of a plan."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rtq._calls import options as task_options
from rtq._calls.calls import COMMAND, Call, Template
from rtq._calls.commands import encode_command
from rtq._calls.options import Checked
from rtq._codec import values
from rtq._core import units
from rtq._core.text import quote
from rtq._plans.nodes import Node, PlanError
from rtq._plans.problems import Problems

COMMAND_FIELDS = ("cwd", "env", "outage_pattern")
_HANDLER_FIELDS = ("args", "kwargs")
FIELDS = ("name", "handler", "command", *_HANDLER_FIELDS, *COMMAND_FIELDS, *task_options.NAMES)
_TEXT = {
    "name",
    "handler",
    "id",
    "queue",
    "tenant",
    "unique",
    "unique_until",
    "on_failure",
    "expires",
    "not_before",
    "budget",
    "cwd",
    "outage_pattern",
}
_TEXT_LISTS = {"needs", "after", "command"}
_WHOLE = {"priority", "max_failures", "max_deferrals", "max_followups", "max_steps"}
_YES_OR_NO = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass
class Entry:
    """As much of a task as could be read. A part that has a problem is left out."""

    line: int
    after_line: int
    template: Template
    name: str | None = None
    payload: bytes | None = None


@dataclass
class Defaults:
    """What each task of a plan starts from."""

    fields: dict[str, Node]
    options: Checked


def text_of(field: str, node: Node) -> str:
    if node.text is None:
        raise PlanError(node.line, f"{field} takes text; quote a value that holds ': ', [ or {{")
    # Names go into ids, which take no spaces.
    return "-".join(node.text.split()) if field in ("name", "after") else node.text


def _whole(node: Node) -> Any:
    """Spreadsheets and models write 5 as 5.0, "5" or +5."""
    with suppress(ValueError):
        if (number := float(node.text or "")).is_integer():
            return int(number)
    return node.plain()


def _value(field: str, node: Node) -> Any:
    if field == "needs" and isinstance(node.value, dict):
        return {name: _whole(weight) for name, weight in node.value.items()}
    if field in _TEXT:
        return text_of(field, node)
    if field in _TEXT_LISTS and isinstance(node.value, list):
        return [text_of(field, item) for item in node.value]
    if field in _TEXT_LISTS:
        return text_of(field, node)
    if field in ("env", "headers") and isinstance(node.value, dict):
        return {name: text_of(field, item) for name, item in node.value.items()}
    if field in ("approval", "capture_output") and node.text:
        return _YES_OR_NO.get(node.text.lower(), node.value)
    return _whole(node) if field in _WHOLE else node.plain()


def fields_of(what: str, node: Node, known: tuple[str, ...], problems: Problems) -> dict[str, Node]:
    """A mapping's known fields. One left empty counts as not given."""
    if not isinstance(node.value, dict):
        raise PlanError(node.line, f"{what} must be a mapping, with fields such as {known[1]!r}")
    for field, item in node.value.items():
        if field not in known and not problems.full:
            hint = task_options.suggest_name(field, known) or f"; the fields are {', '.join(known)}"
            problems.add(item.line, f"unknown field {quote(field)} in {what}{hint}")
    return {
        field: item
        for field, item in node.value.items()
        if field in known and item.value is not None
    }


def options_of(fields: dict[str, Node], problems: Problems) -> Checked:
    """The options that are sound."""
    checked: Checked = {}
    for field, node in fields.items():
        if field in task_options.NAMES:
            with problems.noting(node.line):
                checked |= task_options.check({field: _value(field, node)})
    if {"backoff_ms", "max_backoff_ms"} <= checked.keys():  # Each is sound, but they must agree.
        with problems.noting(fields["backoff"].line):
            task_options.check({each: fields[each].value for each in ("backoff", "max_backoff")})
    return checked


def _command_payload(fields: dict[str, Node]) -> bytes:
    extras = {field: _value(field, fields[field]) for field in COMMAND_FIELDS if field in fields}
    return encode_command(_value("command", fields["command"]), **extras)


def _handler_payload(fields: dict[str, Node]) -> bytes:
    args = fields["args"].plain() if "args" in fields else []
    kwargs = fields["kwargs"].plain() if "kwargs" in fields else {}
    if not isinstance(args, list):
        raise PlanError(fields["args"].line, "args must be a list; named arguments go in kwargs")
    if not isinstance(kwargs, dict):
        raise PlanError(fields["kwargs"].line, "kwargs must be a mapping")
    return values.encode_arguments(tuple(args), kwargs)


def read_entry(node: Node, defaults: Defaults, problems: Problems) -> Entry:
    fields = fields_of("a task", node, FIELDS, problems)
    entry = Entry(node.line, fields.get("after", node).line, Template(COMMAND, {}))
    if "name" in fields:
        with problems.noting():
            entry.name = text_of("name", fields["name"])
    with problems.noting(node.line):
        options = task_options.layer(defaults.options, options_of(fields, problems))
        entry.template = Template(COMMAND, options)
    if ("handler" in fields) == ("command" in fields):
        problems.add(node.line, "a task takes either handler or command")
        return entry
    kind = "command" if "command" in fields else "handler"
    for field in fields.keys() & (_HANDLER_FIELDS if kind == "command" else COMMAND_FIELDS):
        problems.add(fields[field].line, f"{field} does not go with {kind}")
    with problems.noting(fields[kind].line):
        if kind == "command":
            entry.payload = _command_payload(defaults.fields | fields)
        else:
            handler = units.name("handler", text_of("handler", fields["handler"]))
            entry.template = Template(handler, entry.template.options, by_name=True)
            entry.payload = _handler_payload(fields)
    return entry


def call_of(plain: object) -> Call[Any]:
    """The call that a task's fields describe, given as plain values."""
    problems = Problems()
    entry = read_entry(Node.of(plain), Defaults({}, {}), problems)
    problems.raise_any()
    return Call(entry.template, entry.payload or b"")
