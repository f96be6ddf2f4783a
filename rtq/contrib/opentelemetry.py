"""Traces by OpenTelemetry's conventions for messaging. A run is one trace."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rtq._api import current
from rtq._api.app import App
from rtq._api.context import Context
from rtq._api.execution import Execution
from rtq._api.hooks import KilledAttempt
from rtq._calls.calls import Call
from rtq._core import extras
from rtq._core.errors import InvalidInput, path_of
from rtq._core.version import VERSION

extras.require("opentelemetry", "opentelemetry.trace")

from opentelemetry import context as otel_context  # noqa: E402
from opentelemetry import propagate, trace  # noqa: E402
from opentelemetry.trace import Span, SpanKind, StatusCode, TraceFlags  # noqa: E402

__all__ = ["install"]

_OUTCOME = "messaging.rtq.outcome"
_FLUSH_MS = 5_000
_MAX_HEADER_CHARS = 8192  # Baggage comes from a request, and too much would make the enqueue fail.

_tracer = trace.get_tracer("rtq", VERSION)


def install(app: App) -> None:
    """Trace the app's enqueues, attempts and steps, with the global tracer provider."""
    hooks = app._registry.hooks
    if _process in hooks.middleware:
        return
    hooks.around_send.append(_send)
    hooks.middleware.insert(0, _process)  # Outermost, so the app's middleware is inside the span.
    hooks.around_step.append(_step)
    hooks.on_killed.append(_settle)
    hooks.lifespans.append(_flush_at_exit)  # Appended, since a running lifespan may call this.


@contextmanager
def _send(calls: Sequence[Call[Any]]) -> Iterator[None]:
    if not calls:
        yield
        return
    queue = _common({_queue_of(call) for call in calls})
    id = calls[0].id if len(calls) == 1 else None
    attributes = _attributes("send", queue, _common({call.name for call in calls}), id)
    if len(calls) > 1:
        attributes["messaging.batch.message_count"] = len(calls)
    parent = otel_context.get_current()
    if not _is_in_trace(parent):  # A thread that a handler started has only inherited headers.
        parent = propagate.extract(calls[0].headers, parent)
    name = f"send {queue}" if queue else "send"
    with _tracer.start_span(
        name,
        parent,
        SpanKind.PRODUCER,
        attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        headers: dict[str, str] = {}
        propagate.inject(headers, trace.set_span_in_context(span, parent))
        headers = {key: text for key, text in headers.items() if len(text) <= _MAX_HEADER_CHARS}
        for call in calls:
            call.headers.update(headers)
        try:
            yield
        except Exception as error:
            _note_error(span, error)
            raise


def _process(ctx: Context) -> Iterator[None]:
    attributes = _attributes("process", ctx.queue, ctx.name, ctx.id)
    attributes |= {"messaging.rtq.attempt": ctx.attempt, "messaging.rtq.run_id": ctx.run_id}
    parent = _parent(ctx.headers, ctx.run_id)
    link = trace.Link(trace.get_current_span(parent).get_span_context())
    span = _tracer.start_span(f"process {ctx.queue}", parent, SpanKind.CONSUMER, attributes, [link])
    with _inside(span, parent, ctx._execution):
        yield


@contextmanager
def _step(name: str) -> Iterator[None]:
    execution, parent = current.find(), otel_context.get_current()
    if execution and not _is_in_trace(parent):
        parent = _parent(execution.headers, execution.run_id)
    span = _tracer.start_span(f"step {name}", parent, attributes={"messaging.rtq.step": name})
    with _inside(span, parent, execution):
        yield


def _settle(attempt: KilledAttempt) -> None:
    """Record why an attempt was killed. Its own span was lost, or does not have the reason."""
    attributes = _attributes("settle", attempt.queue, attempt.name, attempt.id)
    attributes["messaging.rtq.attempt"] = attempt.attempt
    attributes[_OUTCOME] = attributes["error.type"] = attempt.outcome
    parent = _parent(attempt.headers, attempt.run_id)
    span = _tracer.start_span(f"settle {attempt.queue}", parent, SpanKind.CLIENT, attributes)
    span.set_status(StatusCode.ERROR)
    span.end()
    _flush()  # The task's retry may kill this runner too.


def _flush_at_exit() -> Iterator[None]:
    try:
        yield
    finally:
        _flush()


def _flush() -> None:
    if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        force_flush(_FLUSH_MS)


@contextmanager
def _inside(
    span: Span, parent: otel_context.Context, execution: Execution | None
) -> Iterator[None]:
    """Make a span the current one, and end it with an outcome."""
    token = otel_context.attach(trace.set_span_in_context(span, parent))
    try:
        yield
        span.set_attribute(_OUTCOME, "completed")
    except BaseException as error:
        outcome = execution.outcome_of(error) if execution else "error"
        span.set_attribute(_OUTCOME, outcome)
        if outcome == "error":
            _note_error(span, error)
        raise
    finally:
        otel_context.detach(token)
        span.end()


def _note_error(span: Span, error: BaseException) -> None:
    span.set_attribute("error.type", path_of(type(error)))
    span.set_status(StatusCode.ERROR)
    if not isinstance(error, InvalidInput):  # Its message may quote the task's arguments.
        span.record_exception(error)


def _attributes(
    operation: str, queue: str | None, handler: str | None, id: str | None
) -> dict[str, str | int]:
    known = {
        "messaging.system": "rtq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "messaging.message.id": id,
        "messaging.rtq.handler": handler,
    }
    return {name: value for name, value in known.items() if value}


def _queue_of(call: Call[Any]) -> str | None:
    """None for a handler that is known only by name, until its options are read from Redis."""
    template = call._template
    return template.options.get("queue") if template.by_name else template.queue


def _common(values: set[str | None]) -> str | None:
    return values.pop() if len(values) == 1 else None


def _is_in_trace(context: otel_context.Context) -> bool:
    return trace.get_current_span(context).get_span_context().is_valid


def _parent(headers: Mapping[str, str], run_id: str) -> otel_context.Context:
    """The sender's trace context. The CLI and schedules send none. For their runs, a parent is
    derived from the run's id, so that all its attempts share one trace."""
    context = propagate.extract(headers, otel_context.Context())
    sampler = getattr(trace.get_tracer_provider(), "sampler", None)
    if _is_in_trace(context) or not sampler:
        return context
    digest = hashlib.sha256(run_id.encode()).digest()
    trace_id, span_id = int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])
    is_sampled = sampler.should_sample(context, trace_id, "send").decision.is_sampled()
    flags = TraceFlags(TraceFlags.SAMPLED if is_sampled else TraceFlags.DEFAULT)
    stand_in = trace.SpanContext(trace_id, span_id, is_remote=True, trace_flags=flags)
    return trace.set_span_in_context(trace.NonRecordingSpan(stand_in), context)
