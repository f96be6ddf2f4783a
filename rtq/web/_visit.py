"""One request, as a page sees it: its fields, the way to Redis, and the ways to answer."""

from __future__ import annotations

import hashlib
from typing import TypeVar

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from rtq._connections.ops import Op
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState
from rtq._operator.changing.changes import Intent
from rtq._operator.tasks import queries
from rtq.web import _render
from rtq.web._console import Console
from rtq.web._links import Links

T = TypeVar("T")

_MAX_DIGITS = 16
# As long as lua/storage/last_actions.lua remembers who did what.
_FORM_LIFETIME_MS = 7 * 86_400_000


class Visit:
    def __init__(self, console: Console, request: Request, fields: QueryParams) -> None:
        self.console = console
        self.fields = fields
        """The query of a GET, or the form of a POST."""
        self.links = Links(request)
        self.person: str = request.scope["rtq.person"]
        self.is_refresh = "rtq-refresh" in request.headers
        """The script is bringing an open page up to date."""
        self.wants_json = _render.wants_json(request)
        self.now = units.from_ms(0)
        """The server's time, from before the page read anything else."""
        self._request = request

    def read_clock(self) -> None:
        self.now = self.run(queries.now())

    @property
    def read_at(self) -> int:
        """`now`, in milliseconds."""
        return round(self.now.timestamp() * 1000)

    @property
    def intent(self) -> Intent:
        """From the form's token (see `token` in parts/ui.html). The same form with the same
        values is the same request, whichever process it reaches."""
        seen_at, _, nonce = self.fields.get("seen", "").partition("-")
        if not nonce:
            raise InvalidInput("the form has no token; reload the page, and try again")
        if (seen_at_ms := self.whole_number("seen", seen_at)) < self.read_at - _FORM_LIFETIME_MS:
            raise InvalidState("this page is over a week old; reload it, and try again")
        form = f"{self.links.path} {self.fields.multi_items()!r}"
        return Intent(hashlib.sha256(form.encode()).hexdigest()[:20], seen_at_ms)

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
        digits = self.text(field)
        return None if digits is None else self.whole_number(field, digits)

    def counts(self, *fields: str) -> list[int]:
        return [self.number(field) or 0 for field in fields]

    @staticmethod
    def whole_number(field: str, digits: str) -> int:
        if not (digits.isascii() and digits.isdigit() and len(digits) <= _MAX_DIGITS):
            raise units.refuse(field, "a whole number", digits)
        return int(digits)

    def page(self, template: str, status: int = 200, /, **context: object) -> Response:
        return _render.page(
            self._request,
            template,
            status,
            namespace=self.console.namespace,
            now=self.now,
            read_at=self.read_at,
            can_act=not self.console.read_only,
            **context,
        )

    def done(self, words: str, page: str, *, go_there: bool = False) -> Response:
        """Answer a form that has made a change, by a redirect to `page`. If the page's script sent
        the form, it shows `words` instead, and opens `page` only with `go_there`."""
        self.console.note_change()
        if self.wants_json:
            return _render.message(words, by=self.person, location=page if go_there else None)
        return RedirectResponse(page, 303)
