"""Calls: tasks that have an id and checked arguments, but are not yet enqueued."""

from __future__ import annotations

import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from rtq._calls import options as task_options
from rtq._calls.options import DEFAULT_QUEUE, OPTIONS, OUTSIDE_RECORD, Checked
from rtq._core.errors import InvalidInput

R_co = TypeVar("R_co", covariant=True)

CHORES = "rtq.chores"
PROBE = "rtq.probe"
COMMAND = "rtq.command"
"""The handler of command tasks."""


def heavy_weights(weights: dict[str, int]) -> str | None:
    """The weights above 1, as the Lua reads them."""
    return " ".join(f"{name} {weight}" for name, weight in weights.items() if weight > 1) or None


def lines(fields: Mapping[str, object]) -> str:
    """Fields as the scripts read them."""
    return "\n".join(f"{name} {value}" for name, value in fields.items() if value is not None)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Annotations are evaluated on demand, and may name what only a type checker imports.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


class Template:
    """A handler's name and options, shared by all the calls made with them.

    `by_name` marks a handler whose code is elsewhere: its options are yet to be layered over those
    that workers have published.
    """

    def __init__(self, name: str, options: Checked, *, by_name: bool = False) -> None:
        self.name = name
        self.options = options
        self.by_name = by_name
        self.after: list[str] = options.get("after") or []

    def using(self, options: Checked) -> Template:
        return Template(self.name, task_options.layer(self.options, options), by_name=self.by_name)

    def replacing(self, options: Checked) -> Template:
        return Template(self.name, self.options | options, by_name=self.by_name)

    def revise(self, options: Checked) -> None:
        """Change the options in place, because a handler already holds this template."""
        self.options = self.options | options
        for cached in ("unknown_handlers", "encoded"):
            vars(self).pop(cached, None)

    @property
    def queue(self) -> str:
        return str(self.options.get("queue", DEFAULT_QUEUE))

    @property
    def priority(self) -> int:
        return int(self.options.get("priority", OPTIONS["priority"].default))

    @property
    def on_failure(self) -> Template | None:
        if not self.options.get("on_failure"):
            return None
        name, options, by_name = self.options["on_failure"]
        return Template(name, options, by_name=by_name)

    @cached_property
    def unknown_handlers(self) -> list[str]:
        """The handlers that it knows only by name. Their options are in what workers publish."""
        return [each.name for each in (self, self.on_failure) if each and each.by_name]

    @cached_property
    def encoded(self) -> tuple[str, str, str]:
        """The lane, the options and the parents, as the scripts read them."""
        options = self.options
        needs = sorted(options.get("needs", ()))
        lane = " ".join([self.queue, str(self.priority), self.name, *needs])
        fields = {name: value for name, value in options.items() if name not in OUTSIDE_RECORD}
        if "weights" in fields:
            fields["weights"] = heavy_weights(fields["weights"])
        if fields.pop("keep", None) == 0:
            fields["drop"] = "given" if options.get("id") else "random"
        if on_failure := self.on_failure:
            # It gets no `on_failure` of its own, so that a failure sets off one task at most.
            its_lane, its_options, _ = on_failure.replacing({"on_failure": None}).encoded
            fields["on_failure"] = "\t".join([its_lane, *its_options.split("\n")])
        if "headers" in fields:
            fields["headers"] = json.dumps(fields["headers"]) if fields["headers"] else None
        if fields.get("backoff_ms", 0) > OPTIONS["max_backoff"].stored_default:
            fields.setdefault("max_backoff_ms", fields["backoff_ms"])
        return lane, lines(fields), " ".join(self.after)


class Call(Generic[R_co]):
    """A task that is not yet enqueued. It has its id, so other calls can name it in `after`."""

    __slots__ = ("_id", "_payload", "_template")

    def __init__(self, template: Template, payload: bytes, id: str | None = None) -> None:
        self._template = template
        self._payload = payload
        options = template.options
        self._id: str = id or options.get("id") or os.urandom(10).hex()
        if ("debounce_ms" in options or "max_debounce_ms" in options) and not template.by_name:
            task_options.require_sound_debounce(options)
        if "if_busy" in options and not template.by_name:
            task_options.require_sequence(options)

    @property
    def id(self) -> str:
        return self._id

    @property
    def name(self) -> str:
        """The handler's name."""
        return self._template.name

    @property
    def headers(self) -> dict[str, str]:
        """An `on_enqueue` hook may change these. Anywhere else, they are a copy."""
        return dict(self._template.options.get("headers") or {})

    def __repr__(self) -> str:
        return f"<Call {self._template.name} {self._id}>"


class _Draft(Call[R_co]):
    __slots__ = ("_headers",)
    _headers: dict[str, str]

    @property
    def headers(self) -> dict[str, str]:
        return self._headers


def draft(call: Call[R_co], inherited: Mapping[str, str]) -> Call[R_co]:
    """The same call, with headers that can be changed."""
    copy: _Draft[R_co] = _Draft(call._template, call._payload, call._id)
    copy._headers = {**inherited, **call.headers}
    return copy


def with_own_headers(call: Call[R_co]) -> Call[R_co]:
    """An ordinary call, with the headers that hooks have left on this draft."""
    template = call._template
    if call.headers != (template.options.get("headers") or {}):
        template = template.replacing(task_options.check({"headers": call.headers}))
    return Call(template, call._payload, call._id)


def require_call(where: str, call: object) -> Call[Any]:
    if not isinstance(call, Call):
        raise InvalidInput(
            f"{where} takes calls made by handler.prepare(...), got a {type(call).__name__}"
        )
    return call


def to_plain(call: Call[Any]) -> list[Any]:
    """A call in a form that can pass between processes."""
    template = call._template
    return [call.id, call._payload, template.name, template.options, template.by_name]


def from_plain(plain: Sequence[Any]) -> Call[Any]:
    id, payload, name, options, by_name = plain
    return Call(Template(name, options, by_name=by_name), payload, id)
