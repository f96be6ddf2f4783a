"""Telling an upstream's outage from a bad request, in the errors of common HTTP clients.

Classes are known by their packages and names, so that none of those is imported.
"""

from __future__ import annotations

import errno
import re
from collections.abc import Iterator

from rtq._core.errors import Error, StepFailed
from rtq._http_errors.answers import HttpAnswer, read_answer
from rtq._http_errors.retry_after import MAX_RETRY_AFTER_MS

_HTTPX = {"TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"}
# For each package that is known, the classes that mean an outage whatever their status.
_OUTAGE_CLASSES = {
    "builtins": {"ConnectionError", "TimeoutError"},
    "socket": {"gaierror"},
    "ssl": {"SSLEOFError"},
    "http": {"IncompleteRead", "BadStatusLine"},
    "urllib": {"ContentTooShortError"},
    "urllib3": {"TimeoutError", "ProtocolError"},
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests": {"ConnectionError", "Timeout", "ChunkedEncodingError", "RetryError"},
    "aiohttp": {"ClientConnectionError", "ClientPayloadError"},
    "openai": {"APIConnectionError"},
    "anthropic": {"APIConnectionError"},
    "google": {"APIConnectionError", "TransportError"},
    "botocore": {"ConnectionError", "HTTPClientError", "IncompleteReadError"},
    "pydantic_ai": {
        *("ModelConnectionError", "ModelRequestTimeout", "ModelUnavailableError"),
        *("ModelServerError", "ModelRateLimitError", "ModelQuotaExceededError"),
        "ModelAuthenticationError",
    },
}
# The caller's own limit on a whole run, although it is a TimeoutError.
_OWN_DEADLINE = ("pydantic_ai", "RunTimedOut")
# boto3 raises this while it handles the client's error, and does not name that as the cause.
_UPLOAD_FAILED = ("boto3", "S3UploadFailedError")
_UNREACHABLE = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH}
_STATUSES = {401, 402, 408, 429, *range(500, 600)}
# An error in mid-stream comes after a status of 200, so only its code or its type tells.
_STREAM_CODES = {
    *("overloaded_error", "api_error", "timeout_error", "rate_limit_error", "billing_error"),
    *("authentication_error", "server_error", "server_is_overloaded", "service_unavailable_error"),
    *("rate_limit_exceeded", "too_many_requests", "slow_down", "overloaded", "service_unavailable"),
    *("internalserverexception", "serviceunavailableexception", "modelstreamerrorexception"),
    "modeltimeoutexception",
}
# Services send these with 400 or 403, which otherwise mean that the request was at fault.
_CODES = {
    # AWS is throttling, or has timed out.
    *("throttling", "throttlingexception", "throttledexception", "requestthrottled", "slowdown"),
    *("requestthrottledexception", "toomanyrequestsexception", "ec2throttledexception"),
    *("provisionedthroughputexceededexception", "requestlimitexceeded", "limitexceededexception"),
    *("bandwidthlimitexceeded", "priorrequestnotcomplete", "servicequotaexceededexception"),
    *("requesttimeout", "requesttimeoutexception"),
    # The key has been revoked or has expired.
    *("expiredtoken", "expiredtokenexception", "unrecognizedclientexception"),
    *("invalidclienttokenid", "invalidaccesskeyid", "api_key_invalid", "invalid_api_key"),
    # The money has run out.
    *("insufficient_quota", "billing_hard_limit_reached", "billing_disabled"),
}
# The start of a service's message. litellm and gateways put a prefix or JSON around it. Words
# further on may be quoted from the request, and prove nothing.
_START = r"""(?:^|Exception - |["']message["']: ?["'])"""
# Anthropic sends these as an ordinary 400, so only the message tells them from a bad request.
_OUT_OF_MONEY = re.compile(
    _START + r"(?:Your credit balance is too low|You have reached your specified [\w ]*usage limit)"
)
# OpenAI sends this as a rate limit, but the request exceeds the whole limit and can never pass.
_TOO_LARGE = re.compile(_START + "Request too large")
_NOTE = "_rtq_retry_after_ms"


def http_outage(error: BaseException) -> bool:
    """For `trips_on`: is this a connection error, a timeout, a 401, 402, 408, 429 or 5xx, or
    another way in which a provider reports throttling, a revoked key or an empty balance?

    It knows the errors of the standard library, httpx, requests, aiohttp, openai, anthropic,
    google-genai, boto3, litellm and pydantic-ai, and looks at their causes. The response's
    Retry-After is then honoured.
    """
    found = list(_outages(error, set()))
    if wait_ms := max((answer.retry_after_ms for answer in found), default=0):
        # Store the wait on the error itself, so that it is honoured even when this function is
        # called from a user's own `trips_on` function.
        vars(error)[_NOTE] = min(wait_ms, MAX_RETRY_AFTER_MS)
    return bool(found)


def noted_retry_after_ms(error: BaseException) -> int | None:
    return vars(error).get(_NOTE)


def _outages(error: object, seen: set[int]) -> Iterator[HttpAnswer]:
    """An answer for each outage among the error and its causes."""
    if not isinstance(error, BaseException) or id(error) in seen:
        return
    seen.add(id(error))
    if isinstance(error, Error) and not isinstance(error, StepFailed):
        return  # Trouble with Redis, or a wait's timeout, is not the upstream's.
    classes = {(each.__module__.partition(".")[0], each.__name__) for each in type(error).__mro__}
    packages = {package for package, _ in classes if package in _OUTAGE_CLASSES} - {"builtins"}
    answer = read_answer(error, packages) if packages else HttpAnswer()
    if _OWN_DEADLINE in classes or _TOO_LARGE.search(answer.message):
        return
    if (
        _tells_of_outage(answer)
        or any(name in _OUTAGE_CLASSES.get(package, ()) for package, name in classes)
        or (isinstance(error, OSError) and error.errno in _UNREACHABLE)
    ):
        yield answer
    elif answer.status:
        return  # The upstream answered, so an earlier error among the causes proves nothing.
    cause = error.__context__ if _UPLOAD_FAILED in classes else error.__cause__
    reason = getattr(error, "reason", None) if packages else None
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for inner in (cause, reason, *members):
        yield from _outages(inner, seen)


def _tells_of_outage(answer: HttpAnswer) -> bool:
    return bool(
        answer.status in _STATUSES
        or answer.codes & _CODES
        or (answer.status is None and answer.codes & _STREAM_CODES)
        or _OUT_OF_MONEY.search(answer.message)
    )
