"""Sentry: a scope for each attempt, and an event for each that fails."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rtq._api import current
from rtq._api.app import App
from rtq._api.context import Context
from rtq._api.hooks import KilledAttempt
from rtq._calls.calls import Call
from rtq._core import extras
from rtq._runner.classify import BadValue

extras.require("sentry", "sentry_sdk")

import sentry_sdk  # noqa: E402
from sentry_sdk.utils import event_from_exception  # noqa: E402

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

__all__ = ["install"]

_TRACE = "sentry-trace"
_BAGGAGE = "sentry-baggage"  # OpenTelemetry writes the header `baggage`.
_MAX_BAGGAGE_CHARS = 2048  # It comes from a request, and too much would make the enqueue fail.


def install(app: App) -> None:
    """Report the app's failed attempts to the client that `sentry_sdk.init` sets up."""
    hooks = app._registry.hooks
    if _report_errors in hooks.middleware:
        return
    hooks.on_enqueue.append(_pass_on_trace)
    hooks.middleware.insert(0, _report_errors)  # Outermost, so the app's middleware is in scope.
    hooks.on_killed.append(_report_killed)
    hooks.lifespans.append(_flush_at_exit)  # Appended, since a running lifespan may call this.


def _pass_on_trace(call: Call[Any]) -> None:
    if sentry_sdk.is_initialized() and (trace := sentry_sdk.get_traceparent()):
        baggage = sentry_sdk.get_baggage() or ""
        call.headers[_TRACE] = trace
        call.headers[_BAGGAGE] = baggage if len(baggage) <= _MAX_BAGGAGE_CHARS else ""


def _report_errors(ctx: Context) -> Iterator[None]:
    with _scope_of(ctx):
        attributes: dict[str, Any] = {
            "sentry.op": "queue.process",
            "sentry.origin": "auto.queue.rtq",
            "sentry.segment.name.source": "task",
            "messaging.system": "rtq",
            "messaging.destination.name": ctx.queue,
            "messaging.message.id": ctx.id,
            "messaging.message.retry.count": ctx.failures,
        }
        span = sentry_sdk.start_span(name=ctx.name, attributes=attributes, parent_span=None)
        try:
            yield
        except BaseException as error:
            if ctx._execution.outcome_of(error) == "error":
                span.status = "error"
                _capture(error)
            raise
        finally:
            span.end()


def _capture(error: BaseException) -> None:
    event, hint = event_from_exception(error, mechanism={"type": "rtq", "handled": False})
    sentry_sdk.capture_event(event, hint)
    # Flush before a later attempt can crash the runner, unless that would block a shared loop.
    if current.alone:
        sentry_sdk.flush()


def _report_killed(attempt: KilledAttempt) -> None:
    with _scope_of(attempt) as scope:
        scope.set_tag("rtq.outcome", attempt.outcome)
        scope.fingerprint = ["rtq", attempt.name, attempt.outcome]
        sentry_sdk.capture_message(f"{attempt.name}: {attempt.error}", "error")
    sentry_sdk.flush()  # The task's retry may kill this runner too.


def _flush_at_exit() -> Iterator[None]:
    try:
        yield
    finally:
        sentry_sdk.flush()


@contextmanager
def _scope_of(attempt: Context | KilledAttempt) -> Iterator[sentry_sdk.Scope]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_transaction_name(attempt.name, source="task")
        scope.set_tags({"rtq.queue": attempt.queue, "rtq.task_id": attempt.id})
        scope.set_context("rtq", {"handler": attempt.name, "attempt": attempt.attempt})
        scope.add_event_processor(_without_arguments)
        _continue_trace(attempt.headers)
        yield scope


def _continue_trace(headers: Mapping[str, str]) -> None:
    if _TRACE in headers:
        sentry_sdk.continue_trace({_TRACE: headers[_TRACE], "baggage": headers.get(_BAGGAGE, "")})
    else:
        sentry_sdk.new_trace()


def _without_arguments(event: Event, hint: Hint) -> Event:
    """Remove the frames' local variables, since they hold the task's arguments."""
    exceptions = event.get("exception", {}).get("values", [])
    for each in [*exceptions, *event.get("threads", {}).get("values", [])]:
        for frame in (each.get("stacktrace") or {}).get("frames", []):
            frame.pop("vars", None)
        if (each.get("module"), each.get("type")) == (BadValue.__module__, BadValue.__name__):
            each["value"] = "the arguments or the result do not fit the handler"
    return event
