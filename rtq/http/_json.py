"""The bodies of requests and responses.

FastAPI's own reading is not used. It takes in a body before the caller is known, and rounds every
decimal to a float.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from email.message import Message
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from fastapi import Request, Response
from pydantic import BaseModel, ValidationError

from rtq._codec.json_input import NotJson, as_meant, read_json
from rtq._codec.json_output import to_json
from rtq._codec.vault import Vault
from rtq._core.errors import Error, InvalidInput
from rtq._core.text import quote
from rtq._core.units import format_size
from rtq._operator.changing.single_task import InvalidField
from rtq.http._caller import service_of

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_QUICK_BYTES = 16 * 1024
"""Work on a larger body is done on a thread, so that it holds up no stream."""


class TooLarge(Error):
    pass


def exact_json(value: object) -> str:
    return to_json(value, for_javascript=True)


def reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(exact_json(value), status, headers, "application/json")


def reference(name: str) -> dict[str, str]:
    """To one of the OpenAPI document's schemas."""
    return {"$ref": f"#/components/schemas/{name}"}


def described(schema: str | type[BaseModel], required: bool = True) -> dict[str, Any]:
    """The `openapi_extra` of a route whose body has this schema, or the one with this name."""
    name = schema if isinstance(schema, str) else schema.__name__
    content = {"application/json": {"schema": reference(name)}}
    return {"requestBody": {"required": required, "content": content}}


def _with_every_digit(value: Any) -> Any:
    """A number that no float or stored integer can hold becomes a Decimal. To refuse it would lose
    the signal, since a webhook's sender cannot be asked to write it another way."""
    if isinstance(value, dict):
        return {name: _with_every_digit(each) for name, each in value.items()}
    if isinstance(value, list):
        return [*map(_with_every_digit, value)]
    try:
        return as_meant("the body", value)
    except InvalidInput:
        with suppress(ArithmeticError):  # The exponent is beyond even a Decimal.
            return Decimal(str(value))
        raise


def _form(text: str, charset: str) -> dict[str, str | list[str]]:
    pairs: dict[str, list[str]] = {}
    for name, each in parse_qsl(text, keep_blank_values=True, encoding=charset, errors="strict"):
        pairs.setdefault(name, []).append(each)
    return {name: texts if texts[1:] else texts[0] for name, texts in pairs.items()}


class Body:
    def __init__(self, data: bytearray, content_type: str, vault: Vault) -> None:
        self.data, self._vault = data, vault
        self._type = content_type.partition(";")[0].strip().lower()
        (header := Message())["Content-Type"] = content_type
        self._charset = header.get_content_charset("utf-8")

    @classmethod
    async def of(cls, request: Request) -> Body:
        service, data = service_of(request), bytearray()
        limit = service.max_body
        refusal = TooLarge(f"a request's body can be {format_size(limit)} at most")
        if int(request.headers.get("content-length", 0)) > limit:
            raise refusal
        async for chunk in request.stream():
            if len(data) + len(chunk) > limit:
                raise refusal
            data += chunk
        return cls(data, request.headers.get("content-type", ""), service.client.vault)

    async def work(self, function: Callable[..., T], *args: object) -> T:
        """Call a function whose cost grows with the body. It may encode large values."""
        if len(self.data) <= _QUICK_BYTES:
            return self._vault.within_limit(function, *args)
        return await asyncio.to_thread(lambda: self._vault.within_limit(function, *args))

    def _json(self) -> Any:
        return read_json("the body", self.data, allow_nan=False)

    async def fields(self) -> dict[str, Any]:
        """Numbers keep the digits that they were written with."""
        if not isinstance(value := await self.work(self._json), dict):
            raise InvalidField(None, "the body must be a JSON object")
        return value

    async def model(self, shape: type[M]) -> M:
        try:
            return shape.model_validate(await self.fields(), strict=True)
        except ValidationError as error:
            first = error.errors()[0]
            field = str(first["loc"][0]) if first["loc"] else None
            raise InvalidField(field, f"{field or 'the body'}: {first['msg']}") from None

    def value(self) -> Any:
        """What a webhook's sender means: JSON, a form's fields, text, or else bytes."""
        if not self.data:
            return None
        is_form = self._type == "application/x-www-form-urlencoded"
        if is_form or self._type.endswith("json") or not self._type:
            try:  # curl calls every body a form, unless it is told otherwise.
                return _with_every_digit(self._json())
            except NotJson:
                if not is_form:
                    raise
        elif not self._type.startswith("text/"):
            return bytes(self.data)
        try:
            text = self.data.decode(self._charset)
            return _form(text, self._charset) if is_form else text
        except (LookupError, ValueError):
            problem = f"the body is not text in {quote(self._charset)}; name its charset"
            raise InvalidField("Content-Type", problem) from None
