"""Every error, in one shape."""

from __future__ import annotations

from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from rtq._codec.json_input import NotJson
from rtq._core import errors
from rtq._operator.changing.single_task import InvalidField
from rtq._operator.secrets import error_text
from rtq._wording.logs import log
from rtq.http._caller import NotAllowed
from rtq.http._json import TooLarge, reply
from rtq.http._permits import Unauthorized

_CODES = {
    400: "malformed",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    413: "too_large",
    422: "invalid",
    500: "internal",
    503: "unavailable",
}
# The first that matches counts.
_STATUSES: dict[type[Exception], int] = {
    NotJson: 400,
    Unauthorized: 401,
    NotAllowed: 403,
    errors.TaskDropped: 409,  # It has completed. Only a change raises this.
    errors.TaskNotFound: 404,
    errors.ScheduleNotFound: 404,
    errors.InvalidState: 409,
    TooLarge: 413,
    errors.InvalidInput: 422,
    errors.Unavailable: 503,
    errors.RedisFull: 503,
}
# The errors' own words name servers and keys, so those go only to the log.
_OWN_FAULTS = {
    500: "the server could not do this; its log says why",
    503: "the queue's storage is away or full; send the request again in a moment",
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Problem(BaseModel):
    code: Literal[*_CODES.values()]  # type: ignore[valid-type]
    message: str
    field: str | None = Field(description="The field, parameter or header that is at fault.")


class Failure(BaseModel):
    error: Problem


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Failure} for status in _CODES if status != 405
}


def _failure(status: int, message: str, field: str | None = None) -> Response:
    problem = {"code": _CODES.get(status, "invalid"), "message": message, "field": field}
    return reply({"error": problem}, status, _HEADERS.get(status))


class _Reporter:
    def __init__(self) -> None:
        self._last_logged = ""

    async def own(self, request: Request, error: Exception) -> Response:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)
        words = error_text(error)
        if status not in _OWN_FAULTS:
            field = error.field if isinstance(error, InvalidField) else None
            return _failure(status, words, field)
        if words != self._last_logged:  # In an outage, every request has the same error.
            log.error("the API answered %d: %s", status, words)
            self._last_logged = words
        return _failure(status, _OWN_FAULTS[status])


async def _bad_parameter(request: Request, error: Any) -> Response:
    first = error.errors()[0]
    field = str(first["loc"][1])
    return _failure(422, f"{field}: {first['msg'].removeprefix('Value error, ')}", field)


async def _no_route(request: Request, error: Any) -> Response:
    hint = "; /openapi.json lists the routes, and a / in an id is written %2F"
    response = _failure(error.status_code, error.detail.lower() + hint)
    response.headers.update(error.headers or {})
    return response


async def _hung_up(request: Request, error: Exception) -> Response:
    return _failure(400, "the connection closed before the body had arrived")


async def _unexpected(request: Request, error: Exception) -> Response:
    """Starlette raises the error again afterwards, and the server logs it."""
    return _failure(500, _OWN_FAULTS[500])


def report_for(api: FastAPI) -> None:
    api.add_exception_handler(errors.Error, _Reporter().own)
    api.add_exception_handler(RequestValidationError, _bad_parameter)
    api.add_exception_handler(HTTPException, _no_route)
    api.add_exception_handler(ClientDisconnect, _hung_up)
    api.add_exception_handler(Exception, _unexpected)
