"""Reading what a service answered from the exception that its client raised.

Each client keeps the status, the body and the headers under names of its own.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from rtq._http_errors.retry_after import retry_after_ms

_ERROR_STATUS = re.compile(r"[45][0-9][0-9]")


class HttpAnswer(NamedTuple):
    status: int | None = None
    """The status of an error, from 400 up. An error in mid-stream has one only if its body does."""
    codes: frozenset[str] = frozenset()
    """The service's names for the error, in lower case."""
    message: str = ""
    retry_after_ms: int = 0


def read_answer(error: BaseException, packages: Collection[str]) -> HttpAnswer:
    """`packages` are those of the error's class and of its bases."""
    response = _field(error, "response")
    if "botocore" in packages:
        return _of_botocore(_as_dict(response))
    body = _body(error, response, packages)
    # Google's APIs give the reason and the time to wait in a list of details.
    details = [*map(_as_dict, body["details"])] if isinstance(body.get("details"), list) else []
    codes = [
        *(body.get("type"), body.get("code")),
        *(_field(error, f"provider_error_{part}") for part in ("type", "code")),
        *(detail.get("reason") for detail in details),
    ]
    waits = [
        *map(_asked_by_headers, _headers(error, response)),
        retry_after_ms(_field(error, "retry_after")),
        *(retry_after_ms(detail.get("retryDelay")) for detail in details),
    ]
    return HttpAnswer(
        status=_error_status(*_statuses(error, response, packages), *codes),
        codes=_in_lower_case(*codes),
        message=str(body.get("message") or _field(error, "message") or ""),
        retry_after_ms=next(filter(None, waits), 0),
    )


def _of_botocore(response: dict[str, Any]) -> HttpAnswer:
    error, metadata = _as_dict(response.get("Error")), _as_dict(response.get("ResponseMetadata"))
    return HttpAnswer(
        status=_error_status(metadata.get("HTTPStatusCode")),
        codes=_in_lower_case(error.get("Code")),
        message=str(error.get("Message", "")),
        retry_after_ms=_asked_by_headers(metadata.get("HTTPHeaders")),
    )


def _field(holder: object, name: str) -> Any:
    """None if it is missing, or is a property that raises, as `response` can in pydantic-ai."""
    with suppress(Exception):
        return getattr(holder, name)
    return None


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _in_lower_case(*codes: object) -> frozenset[str]:
    return frozenset(code.lower() for code in codes if isinstance(code, str))


def _body(error: BaseException, response: Any, packages: Collection[str]) -> dict[str, Any]:
    """The object that describes the error, which most services put under the key "error"."""
    body = _field(error, "body")
    if body is None and "google" in packages:
        body = _field(error, "details")
    elif body is None and ("httpx" in packages or "httpx2" in packages):
        # httpx raises if the body has not been read. Other clients would read it, and might block.
        with suppress(Exception):
            body = response.json()
    return _as_dict(_as_dict(body).get("error")) or _as_dict(body)


def _statuses(error: BaseException, response: object, packages: Collection[str]) -> list[object]:
    names = ("status_code", "status", "code") if "google" in packages else ("status_code", "status")
    return [_field(holder, name) for holder in (error, response) for name in names]


def _error_status(*candidates: object) -> int | None:
    texts = (str(each) for each in candidates if isinstance(each, int | str))
    return next((int(text) for text in texts if _ERROR_STATUS.fullmatch(text)), None)


def _headers(error: BaseException, response: object) -> Iterator[object]:
    yield _field(response, "headers")
    yield _field(error, "headers")
    # litellm makes up a response of its own, and keeps the service's headers here.
    yield _field(error, "litellm_response_headers")


def _asked_by_headers(headers: Any) -> int:
    if not hasattr(headers, "items"):
        return 0
    found = {str(name).lower(): value for name, value in headers.items()}
    precise_ms = retry_after_ms(f"{found.get('retry-after-ms')}ms")
    return precise_ms or retry_after_ms(found.get("retry-after"))
