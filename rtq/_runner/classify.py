"""How an exception ends an attempt."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from rtq._api.registry import Registry
from rtq._attempts.endings import AttemptEnded, Defer, Fatal, Outage, Suspended
from rtq._attempts.reports import Report, failure_report
from rtq._codec.annotations import NoLongerFits
from rtq._codec.errors import Unreadable
from rtq._connections.ops import parse_lane
from rtq._core.errors import InvalidInput, InvalidStep, Unstorable, path_of
from rtq._core.text import clip, describe, printable
from rtq._core.tracebacks import traceback_of
from rtq._declarations import resources
from rtq._http_errors.outages import noted_retry_after_ms
from rtq._replay.divergence import hold_for_misfit
from rtq._replay.downloads import report_of
from rtq._replay.failures import counted_report, failure_of, is_own_timeout
from rtq._runner.hooks import raised_by
from rtq._wording.logs import log

_FATAL = (Fatal, InvalidStep, Unstorable)
_NOT_ERRORS = (AttemptEnded, Defer, Outage, Suspended)
# The modules whose frames come before the handler's. The demo's handlers are in `_cli`.
_PLUMBING = re.compile(r"rtq\.(?!_cli)|(asyncio|contextlib)\b")


class EndAttempt(Exception):
    """Ends an attempt with the given outcome, which needs no classifying."""

    def __init__(self, outcome: str, error: str, details: str = "", **fields: object) -> None:
        super().__init__(error)
        self.outcome, self.error, self.details, self.fields = outcome, error, details, fields


class BadValue(EndAttempt, InvalidInput):
    """Arguments that cannot be rebuilt, or a result that cannot be stored. Running the work again
    would cost as much and end the same way."""

    def __init__(self, error: InvalidInput) -> None:
        path = "rtq.InvalidInput"
        super().__init__("error", str(error), kind="InvalidInput", error_type=path, fatal=1)


def _traceback(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and _PLUMBING.match(frames.tb_frame.f_globals.get("__name__", "")):
        frames = frames.tb_next
    try:
        return traceback_of(error, frames)
    except Exception:
        return ""


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """A TaskGroup wraps what its tasks raise, and a step what its function raises."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    elif (failure := failure_of(error)) and failure.original:
        yield from _leaves(failure.original)
    else:
        yield error


def _type_of(error: BaseException) -> dict[str, str]:
    """Breakers and metrics use the type's short name, and Django's tasks need its full path."""
    kind = type(error)
    path = clip(printable(path_of(kind)), 300)
    return {"kind": kind.__name__, "error_type": path}


def _words(error: BaseException) -> str:
    hook = raised_by(error)
    return f"{hook} raised {describe(error)}" if hook else describe(error)


def _matches(option: str, matcher: Callable[[BaseException], object], error: BaseException) -> bool:
    try:
        return bool(matcher(error))
    except Exception:
        log.exception("%s raised, so the error counts as a failure", option)
        return False


def _trips(registry: Registry, need: str, error: BaseException) -> bool:
    resource = None if is_own_timeout(error) else resources.find(registry.resources, need)
    return bool(resource and _matches(f"trips_on of {need}", resource.trips_on, error))


def _is_fatal(registry: Registry, handler: str, error: BaseException) -> bool:
    if isinstance(error, _FATAL):
        return True
    definition = registry.handlers.get(handler)
    if not definition or isinstance(error, _NOT_ERRORS) or failure_of(error):
        return False
    return _matches(f"fatal_on of {handler}", definition.is_fatal, error)


def _deferral(defer: Defer, details: str) -> Report:
    """Keeps the error that led to it, which is all that explains a task out of deferrals."""
    fields = {"delay_ms": defer._delay_ms, "approval": 1 if defer.approval else None}
    cause = defer.__cause__ if defer.__suppress_context__ else defer.__context__
    if cause is None:
        return failure_report("deferred", str(defer), "", **fields)
    words, path = f"{defer} ({describe(cause)})", _type_of(cause)["error_type"]
    return failure_report("deferred", words, details, error_type=path, **fields)


def _classify(registry: Registry, error: BaseException, handler: str, needs: list[str]) -> Report:
    if isinstance(error, EndAttempt):
        blamed = {"resources": " ".join(needs), "inferred": 1} if error.outcome == "outage" else {}
        return failure_report(error.outcome, error.error, error.details, **blamed, **error.fields)
    details, leaves = _traceback(error), list(_leaves(error))
    for leaf in leaves:
        if isinstance(leaf, NoLongerFits):  # The arguments, or a parent's result, do not fit.
            return hold_for_misfit(handler, leaf)
        if isinstance(leaf, Unreadable):
            return report_of(leaf)
        if _is_fatal(registry, handler, leaf):
            return failure_report("error", _words(leaf), details, **_type_of(leaf), fatal=1)
    for leaf in leaves:
        if isinstance(leaf, AttemptEnded):
            return failure_report("interrupted", leaf.reason)
        if isinstance(leaf, Defer):
            return _deferral(leaf, details)
        fields: dict[str, object] = {**_type_of(leaf)}
        if counted := counted_report(leaf):
            if counted.outcome == "outage":
                return failure_report("outage", _words(leaf), details, **counted.named_fields)
            continue
        if isinstance(leaf, Outage):
            wait_ms = leaf._retry_after_ms or None
            fields.update(kind="Outage", resources=leaf.resource, retry_after_ms=wait_ms)
            return failure_report("outage", describe(leaf), details, **fields)
        if failure := failure_of(leaf):  # It comes from a wait or a replay, so trips no breaker.
            path = fields["error_type"]
            report = failure_report(failure.outcome, describe(leaf), details, error_type=path)
            return report._replace(fields=f"{report.fields}\n{failure.fields}")
        if tripped := " ".join(need for need in needs if _trips(registry, need, leaf)):
            fields.update(resources=tripped, retry_after_ms=noted_retry_after_ms(leaf))
            return failure_report("outage", _words(leaf), details, inferred=1, **fields)
    first = leaves[0]
    is_counted = 1 if counted_report(first) else None
    return failure_report("error", _words(first), details, **_type_of(first), counted=is_counted)


def classify(registry: Registry, error: BaseException, lane: bytes) -> Report:
    try:
        return _classify(registry, error, *parse_lane(lane.decode())[2:])
    except Exception:  # For example, a subclass of Defer has skipped its __init__.
        return failure_report("error", describe(error), _traceback(error), **_type_of(error))
