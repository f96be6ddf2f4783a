"""One request, as a page sees it: its fields, the way to Redis, and the ways to answer."""

from __future__ import annotations

from typing import TypeVar

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from rtq._codec import values
from rtq._connections.ops import Op
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq.web import _render
from rtq.web._console import Console
from rtq.web._links import Links

T = TypeVar("T")

_MAX_DIGITS = 16


class Visit:
    def __init__(self, console: Console, request: Request, fields: QueryParams) -> None:
        self.console = console
        self.fields = fields
        """The query of a GET, or the form of a POST."""
        self.links = Links(request)
        self.person: str = request.scope["rtq.person"]
        self.is_refresh = "rtq-refresh" in request.headers
        """The script is bringing an open page up to date."""
        self._request = request

    def run(self, op: Op[T]) -> T:
        return self.console.link.run(op)

    def text(self, field: str) -> str | None:
        """None if it was left blank."""
        return self.fields.get(field, "").replace("\r\n", "\n").strip() or None

    def name(self, field: str) -> str:
        """An id or a name that must be given."""
        if not self.text(field):
            raise InvalidInput(f"the {field} is missing")
        return units.name(field, self.text(field))

    def number(self, field: str) -> int | None:
        if (digits := self.text(field)) is None:
            return None
        if not (digits.isascii() and digits.isdigit() and len(digits) <= _MAX_DIGITS):
            raise units.refuse(field, "a whole number", digits)
        return int(digits)

    def page(self, template: str, status: int = 200, /, **context: object) -> Response:
        return _render.page(
            self._request,
            template,
            status,
            namespace=self.console.namespace,
            can_act=not self.console.read_only,
            **context,
        )

    def json(self, value: object) -> Response:
        return Response(values.to_json(value, indent=2), media_type="application/json")

    def done(self, words: str, page: str, *, go_there: bool = False) -> Response:
        """A change was made, which `page` shows. With the script, the person stays where they are,
        unless they are to `go_there`."""
        self.console.note_change()
        if _render.wants_json(self._request):
            return _render.message(words, location=page if go_there else None)
        return RedirectResponse(page, 303)
