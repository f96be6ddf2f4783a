"""One task of a plan."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rtq._calls import options as task_options
from rtq._calls.calls import COMMAND, Call, Template
from rtq._calls.commands import encode_command
from rtq._calls.options import Checked
from rtq._codec import values
from rtq._codec.json_input import as_meant
from rtq._core import units
from rtq._core.text import quote
from rtq._plans.nodes import Node, PlanError
from rtq._plans.problems import Problems

COMMAND_FIELDS = ("cwd", "env", "outage_pattern")
_HANDLER_FIELDS = ("args", "kwargs")
FIELDS = ("name", "handler", "command", *_HANDLER_FIELDS, *COMMAND_FIELDS, *task_options.NAMES)


@dataclass
class WrittenTask:
    """As much of a task as could be read. A part that has a problem is left out."""

    line: int
    after_line: int
    template: Template
    name: str | None = None
    payload: bytes | None = None
    arguments: tuple[list[Any], dict[str, Any]] | None = None
    """A handler's, as written. Unlike the payload, these keep every digit of a number."""


@dataclass
class Defaults:
    """What each task of a plan starts from."""

    fields: dict[str, Node]
    options: Checked
    may_clear: bool = True
    """False for MCP and the HTTP API, whose clients often send null for what they leave out."""


def text_of(field: str, node: Node) -> str:
    if node.text is None:
        raise PlanError(node.line, f"{field} takes text; quote a value that holds ': ', [ or {{")
    # Names go into ids, which take no spaces.
    return "-".join(node.text.split()) if field in ("name", "after") else node.text


def _texts(field: str, node: Node) -> Any:
    """The text of a value, or of each item in its list or its mapping."""
    if isinstance(node.value, list):
        return [text_of(field, item) for item in node.value]
    if isinstance(node.value, dict):
        return {name: text_of(field, item) for name, item in node.value.items()}
    return text_of(field, node)


def _typed_option(name: str, node: Node) -> Any:
    if node.value is None:
        if name not in task_options.CLEARABLE:
            raise PlanError(node.line, f"{name} cannot be null; give a value, or leave it out")
        return None
    takes_many = task_options.OPTIONS[name].kind.typed_as in ("list", "pairs")
    return _texts(name, node) if takes_many else text_of(name, node)


def fields_of(what: str, node: Node, known: tuple[str, ...], problems: Problems) -> dict[str, Node]:
    """A mapping's known fields. One that is null counts as not given, but see `options_of`."""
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


def options_of(
    mapping: Node, known: tuple[str, ...], problems: Problems, may_clear: bool
) -> Checked:
    """The options that are valid. Each of the others adds to `problems`.

    With `may_clear`, a null clears an option, as None does in Python. An option left empty always
    counts as not given, so that a template's missing variable cannot remove a budget.
    """
    checked: Checked = {}
    fields = mapping.value if isinstance(mapping.value, dict) else {}
    for field, node in fields.items():
        is_given = node.value is not None or (may_clear and node.text)
        if field in known and field in task_options.NAMES and is_given:
            with problems.noting(node.line):
                checked |= task_options.check_typed({field: _typed_option(field, node)})
    if {"backoff_ms", "max_backoff_ms"} <= checked.keys():  # Each is valid, but they must agree.
        with problems.noting(fields["backoff"].line):
            task_options.check({each: fields[each].text for each in ("backoff", "max_backoff")})
    return checked


def _command_payload(fields: dict[str, Node]) -> bytes:
    extras = {field: _texts(field, fields[field]) for field in COMMAND_FIELDS if field in fields}
    return encode_command(_texts("command", fields["command"]), **extras)


def _arguments(fields: dict[str, Node]) -> tuple[list[Any], dict[str, Any]]:
    args = fields["args"].plain() if "args" in fields else []
    kwargs = fields["kwargs"].plain() if "kwargs" in fields else {}
    if not isinstance(args, list):
        raise PlanError(fields["args"].line, "args must be a list; named arguments go in kwargs")
    if not isinstance(kwargs, dict):
        raise PlanError(fields["kwargs"].line, "kwargs must be a mapping")
    return args, kwargs


def read_entry(node: Node, defaults: Defaults, problems: Problems) -> WrittenTask:
    fields = fields_of("a task", node, FIELDS, problems)
    entry = WrittenTask(node.line, fields.get("after", node).line, Template(COMMAND, {}))
    if "name" in fields:
        with problems.noting():
            entry.name = text_of("name", fields["name"])
    with problems.noting(node.line):
        own = options_of(node, FIELDS, problems, defaults.may_clear)
        entry.template = Template(COMMAND, task_options.layer(defaults.options, own))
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
            args, kwargs = _arguments(fields)
            entry.payload = values.encode_arguments(tuple(args), kwargs)
            entry.arguments = args, kwargs
    return entry


def call_of(plain: object) -> Call[Any]:
    """The call that a task's fields describe, given as plain values."""
    problems = Problems()
    entry = read_entry(Node.of(plain, 0), Defaults({}, {}), problems)
    problems.raise_any()
    # The handler's annotations are not at hand, so refuse a number that the payload has rounded.
    for name, written in zip(_HANDLER_FIELDS, entry.arguments or (), strict=False):
        as_meant(name, written)
    return Call(entry.template, entry.payload or b"")
