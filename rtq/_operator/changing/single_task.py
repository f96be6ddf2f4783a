"""One task, written as a plan would have it. Unlike a plan's, its errors name their field."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rtq._calls.calls import Call
from rtq._calls.published import Published
from rtq._codec import values
from rtq._connections.ops import Op, read_hash
from rtq._core.errors import InvalidInput
from rtq._operator.changing.bounds import Bounds
from rtq._plans.entries import Defaults, WrittenTask, read_entry
from rtq._plans.nodes import Node
from rtq._plans.problems import Problems
from rtq._store import enqueue, request_keys
from rtq._store.request_keys import KeyReused as KeyReused
from rtq._store.request_keys import RequestKey as RequestKey

earlier_task = request_keys.earlier_task


class InvalidField(InvalidInput):
    def __init__(self, field: str | None, problem: str) -> None:
        super().__init__(problem)
        self.field = field


@contextmanager
def naming(field: str | None, *, or_within: str = "") -> Iterator[None]:
    """Blame `field` for a refusal. One that names its own field gets the prefix `or_within`."""
    try:
        yield
    except InvalidField as error:
        raise InvalidField(or_within + error.field if error.field else field, str(error)) from None
    except InvalidInput as error:
        raise InvalidField(field, str(error)) from None


def publications(fields: Mapping[str, Any]) -> Op[dict[str, bytes]]:
    """What `read` needs to know: usually just the task's own handler."""
    name = fields.get("handler")
    if isinstance(name, str) and name.isprintable() and "on_failure" not in fields:
        found = (yield from read_hash("handlers", [name])).fields
        if found and not Published(found)[name].options.get("on_failure"):
            return found
    return (yield from read_hash("handlers")).fields


def subject_of(problem: str, fields: Mapping[str, Any]) -> str | None:
    """The field whose name begins the problem, as in one with how options go together."""
    return word if (word := problem.partition(" ")[0]) in fields else None


def _unstorable_arguments(fields: Mapping[str, Any]) -> Iterator[str]:
    arguments = {f"args.{at}": each for at, each in enumerate(fields.get("args") or ())}
    arguments |= {f"kwargs.{name}": each for name, each in (fields.get("kwargs") or {}).items()}
    for field, value in arguments.items():
        try:
            values.encode(field, value)
        except InvalidInput:
            yield field


def _entry(fields: Mapping[str, Any]) -> WrittenTask:
    # The reader reports each problem at a line, so each field is put on a line of its own.
    names, nodes, problems = ["", *fields], {}, Problems()
    for line, (name, value) in enumerate(fields.items(), 1):
        with naming(name):
            nodes[name] = Node.of(value, line)
    entry = read_entry(Node(nodes, 0), Defaults({}, {}, may_clear=False), problems)
    if not (fields.get("handler") or fields.get("command")):
        raise InvalidField("handler", "a task needs a handler, by its name")
    if problems:
        line, problem = problems.last()
        field = names[line] if line else subject_of(problem, fields)
        if field == "handler" and entry.template.by_name:  # Its name was read, but no payload made.
            field = next(_unstorable_arguments(fields), "kwargs" if "kwargs" in fields else "args")
        raise InvalidField(field, problem)
    return entry


def _argument_in(problem: str, entry: WrittenTask, published: Published) -> str:
    """The field of the argument that a problem quotes, or else of all the arguments."""
    args, kwargs = entry.arguments or ([], {})
    name_at = published.parameters(entry.template.name).name_at
    fields = {f"args.{at}": name_at(at) for at in range(len(args))}
    fields |= {f"kwargs.{name}": name_at(name) for name in kwargs}
    quoted = [field for field, name in fields.items() if f"the argument {name} of " in problem]
    return quoted[0] if len(quoted) == 1 else "args" if args and not kwargs else "kwargs"


def read(fields: Mapping[str, Any], published: Published, bounds: Bounds) -> Call[Any]:
    """Raises `InvalidField`."""
    entry = _entry(fields)
    template, published.if_unknown = entry.template, bounds.if_unknown
    for breach in bounds.breaches(template, published):
        raise InvalidField(*breach)
    try:
        published.complete(Call(template, b""))  # With no payload, this checks only the options.
    except InvalidInput as error:
        unknown = "on_failure" if template.name in published else "handler"
        raise InvalidField(subject_of(str(error), fields) or unknown, str(error)) from None
    try:
        payload = published.encode_written(template.name, *(entry.arguments or ([], {})))
        return published.complete(Call(template, payload))
    except InvalidInput as error:
        raise InvalidField(_argument_in(str(error), entry, published), str(error)) from None


def submit(call: Call[Any], key: RequestKey | None) -> Op[str]:
    """Returns the task's id. With a `key`, a repeat of the request makes no second task."""
    if key:
        return (yield from request_keys.enqueue_once(key, call))
    return (yield from enqueue.enqueue([call]))[0]
