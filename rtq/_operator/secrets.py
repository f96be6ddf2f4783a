"""Keeping secrets out of reports. All that this layer reads of a task passes through here.

A masked value is only ever shown. Nothing that is enqueued or sent may be built from one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rtq._calls.calls import COMMAND
from rtq._calls.parameters import Parameters
from rtq._calls.published import Published
from rtq._codec.envelopes import Unread
from rtq._connections.ops import Op, chunks, read_hash
from rtq._models.tasks import Signal, Step, TaskInfo
from rtq._operator.quoted_secrets import QuotedSecrets
from rtq._operator.secret_names import is_secret_name
from rtq._wording.target import without_logins

MASK = "***"

# Headers follow other customs than arguments do: `X-Key` and `Session-Id` are credentials.
_CREDENTIAL_HEADER = re.compile(r"auth|cookie|credential|key|passw|secret|session|token", re.I)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/@]{1,500}@")
_ASSIGNMENT = re.compile(r"(-{0,2}[\w.-]{1,100})=(\S+)")


class Masker:
    """Masks one task's values. It remembers the secrets that it has met, since an error often
    quotes one of the arguments."""

    def __init__(self) -> None:
        self._met = QuotedSecrets()

    def value(self, value: Any, name: str = "") -> Any:
        """A copy without secrets. `name` is what the value itself is called."""
        if name and is_secret_name(name):
            return self.hide(value)
        if isinstance(value, dict):
            return {key: self.value(item, str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if isinstance(value, str) and "://" in value:
            return _URL_PASSWORD.sub(rf"\1{MASK}@", value)
        return value

    def hide(self, value: object) -> object:
        """None and booleans are not masked, since it helps to see that a secret is missing."""
        if isinstance(value, str) and not isinstance(value, Unread):
            self._met.add(value, repr(value)[1:-1], json.dumps(value)[1:-1])
        elif isinstance(value, bytes):
            self._met.add(value.decode(errors="replace"), repr(value)[2:-1])
        elif isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                self.hide(item)
        return value if value is None or isinstance(value, bool) else MASK

    def words(self, text: str | None) -> str | None:
        """An error or a message, without the secrets that have been met so far."""
        return text and self._met.replace(text, MASK)

    def call(
        self, parameters: Parameters, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        named = self.value(kwargs)
        if parameters.handler != COMMAND:
            return [self.value(arg, parameters.name_at(n)) for n, arg in enumerate(args)], named
        if isinstance(named.get("env"), dict):  # Any variable in it may hold a secret.
            named["env"] = dict.fromkeys(named["env"], MASK)
        return [self._argv(arg) if isinstance(arg, list) else arg for arg in args], named

    def _argv(self, argv: list[Any]) -> list[Any]:
        """Masks `--token VALUE`, `--token=VALUE` and `TOKEN=VALUE`."""
        shown, flag = [], ""
        for word in map(str, argv):
            if pair := _ASSIGNMENT.fullmatch(word):
                name = flag if is_secret_name(flag) and not word.startswith("-") else ""
                shown.append(self.value(f"{pair[1]}={self.value(pair[2], pair[1])}", name))
            else:
                shown.append(self.value(word, "" if word.startswith("--") else flag))
            flag = word if word.startswith("-") and not pair else ""
        return shown

    def headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        credentials = {name: it for name, it in headers.items() if _CREDENTIAL_HEADER.search(name)}
        self.hide(credentials)
        return {**headers, **dict.fromkeys(credentials, MASK)}

    def task(self, info: TaskInfo, parameters: Parameters) -> TaskInfo:
        args, kwargs = self.call(parameters, info.args, info.kwargs)
        info = replace(
            info,
            args=args,
            kwargs=kwargs,
            headers=self.headers(info.headers),
            result=self.value(info.result),
            checkpoint=self.value(info.checkpoint),
            waiting_on=[replace(wait, about=self.value(wait.about)) for wait in info.waiting_on],
        )
        if not self._met:
            return info
        return replace(
            info,
            error=self.words(info.error),
            progress=self.words(info.progress),
            hold=info.hold and replace(info.hold, problem=self.words(info.hold.problem) or ""),
            waiting_on=[replace(wait, text=self.words(wait.text)) for wait in info.waiting_on],
            attempts=[
                replace(each, error=self.words(each.error), traceback=self.words(each.traceback))
                for each in info.attempts
            ],
        )

    def step(self, step: Step) -> Step:
        """The step's name decides whether its result is a secret. So does a signal's name."""
        if isinstance(signal := step.result, Signal):
            result = Signal(signal.name, self.value(signal.value, signal.name))
        else:
            result = self.value(step.result, step.name if step.kind == "step" else "")
        return replace(
            step,
            name=self.words(step.name) or "",  # A question's text is its step's name.
            result=result,
            about=self.value(step.about),
            error=self.words(step.error),
        )


def masked(value: Any, name: str = "") -> Any:
    return Masker().value(value, name)


def parameters_of(handlers: Iterable[str]) -> Op[Published]:
    """These handlers' published parameters, which give names to positional arguments."""
    found: dict[str, bytes] = {}
    for names in chunks(sorted(set(handlers) - {COMMAND})):
        found |= (yield from read_hash("handlers", names)).fields
    return Published(found)


def masked_tasks(infos: Sequence[TaskInfo]) -> Op[list[TaskInfo]]:
    published = yield from parameters_of(info.name for info in infos if info.args)
    return [Masker().task(info, published.parameters(info.name)) for info in infos]


def masker_of(info: TaskInfo) -> Op[Masker]:
    """A masker that knows a task's secrets. Pass an `info` that has not been masked."""
    masker, published = Masker(), (yield from parameters_of([info.name] if info.args else []))
    masker.task(info, published.parameters(info.name))
    return masker


def masked_schema(schema: Any, name: str = "") -> Any:
    """A JSON Schema with its defaults masked, since code often takes one from its environment."""
    if isinstance(schema, list):
        return [masked_schema(each, name) for each in schema]
    if not isinstance(schema, dict):
        return schema
    shown = {}
    for keyword, value in schema.items():
        if keyword == "default":
            shown[keyword] = masked(value, name)
        elif keyword in ("properties", "$defs") and isinstance(value, dict):
            shown[keyword] = {key: masked_schema(each, key) for key, each in value.items()}
        else:
            shown[keyword] = masked_schema(value, name)
    return shown


def error_text(error: Exception) -> str:
    return without_logins(" ".join([str(error), *getattr(error, "__notes__", ())]))
