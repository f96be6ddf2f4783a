"""pydantic-ai's errors, stored as plain data, so that a replay takes the same `except` clause.

Only classes in the table below are ever built, and none of their code runs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from pydantic_ai import exceptions
from pydantic_ai.durable_exec import JSON_CODEC
from pydantic_ai.exceptions import AgentRunError, FallbackExceptionGroup, UserError
from pydantic_ai.messages import ModelResponse

from rtq._codec import values
from rtq._core.errors import InvalidInput, StepFailed
from rtq._core.text import clip, describe, storable
from rtq._replay.failures import ReplayedFailure, failure_of, keep_with

_MAX_TEXT = 16_000

_CLASSES: dict[str, type[Exception]] = {
    name: each
    for name, each in vars(exceptions).items()
    if isinstance(each, type) and issubclass(each, AgentRunError | UserError)
}
_NAMES = {each: name for name, each in _CLASSES.items()}


@contextmanager
def kept() -> Iterator[None]:
    """Inside a step: if it fails with one of pydantic-ai's errors, store enough to rebuild that."""
    try:
        yield
    except (AgentRunError, UserError, FallbackExceptionGroup) as error:
        keep_with(error, _dump(error))
        raise


def raise_under_own_type(failed: StepFailed) -> NoReturn:
    """Raise the rebuilt error even in the first attempt, so that a replay sees the same one."""
    failure = failure_of(failed)
    if failure is None or failure.data is None:
        raise failed
    raise _load(failure.data, failure) from failure.original or failed


def _dump(error: BaseException) -> dict[str, Any]:
    if isinstance(error, FallbackExceptionGroup):
        return {"text": error.message, "members": [_dump(each) for each in error.exceptions]}
    classes = [_NAMES[each] for each in type(error).__mro__ if each in _NAMES]
    if not classes:
        return {"text": _short(describe(error)), "classes": [], "fields": {}, "responses": {}}
    fields, responses = {}, {}
    for name, value in vars(error).items():
        if isinstance(value, ModelResponse):  # What a stream gave before it broke off.
            responses[name] = JSON_CODEC.dump(ModelResponse, value)
        elif not name.startswith("_"):
            fields[name] = _plain(_without_cookies(value) if name == "headers" else value)
    return {
        "text": _short(str(error)),
        "classes": classes,
        "fields": fields,
        "responses": responses,
    }


def _load(data: dict[str, Any], failure: ReplayedFailure) -> Exception:
    if "members" in data:
        members = [_load(each, failure) for each in data["members"]]
        return failure.attach_to(FallbackExceptionGroup(data["text"], members))
    # Another release of pydantic-ai may have stored it, so the first class may be gone.
    kind = next((_CLASSES[name] for name in data["classes"] if name in _CLASSES), RuntimeError)
    error = kind.__new__(kind, data["text"])
    vars(error).update(data["fields"])
    for name, response in data["responses"].items():
        vars(error)[name] = JSON_CODEC.load(ModelResponse, response)
    return failure.attach_to(error)


def _without_cookies(headers: Any) -> Any:
    return headers and {name: text for name, text in headers.items() if name != "set-cookie"}


def _plain(value: object) -> object:
    if isinstance(value, str):
        return _short(value)
    with suppress(InvalidInput):
        return values.decode(values.encode("a field", value))
    return None


def _short(text: str) -> str:
    return clip(storable(text), _MAX_TEXT)
