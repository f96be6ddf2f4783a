"""The bodies of requests and responses.

FastAPI's own reading is not used. It takes in a body before the caller is known, and rounds every
decimal to a float.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from fastapi import Request, Response
from pydantic import BaseModel, ValidationError

from rtq._codec.json_input import NotJson, as_meant, read_json
from rtq._codec.json_output import to_json
from rtq._codec.vault import Vault
from rtq._core.errors import Error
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


class Body:
    def __init__(self, data: bytearray, content_type: str, vault: Vault) -> None:
        self.data, self._vault = data, vault
        self._type = content_type.partition(";")[0].strip().lower()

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
        if self._type.startswith("text/"):
            return self.data.decode(errors="replace")
        is_form = self._type == "application/x-www-form-urlencoded"
        if self._type and not (is_form or self._type.endswith("json")):
            return bytes(self.data)
        try:  # curl calls every body a form, unless it is told otherwise.
            return as_meant("the body", self._json())
        except NotJson:
            if not is_form:
                raise
        pairs: dict[str, list[str]] = {}
        for name, text in parse_qsl(self.data.decode(errors="replace"), keep_blank_values=True):
            pairs.setdefault(name, []).append(text)
        return {name: texts if texts[1:] else texts[0] for name, texts in pairs.items()}
