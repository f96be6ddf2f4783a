"""Turning templates into responses. Every value is escaped, so a task's text stays text."""

from __future__ import annotations

import re
import secrets
from http import HTTPStatus

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from rtq._calls.calls import COMMAND
from rtq._codec.values import to_json
from rtq._operator.changing.changes import PAST
from rtq.web import _assets, _wording
from rtq.web._links import Links

# Controls, marks that reverse the text around them, and what UTF-8 cannot carry.
_MISLEADING = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _MISLEADING.sub(lambda match: ascii(match[0])[1:-1], value)
    return "" if value is None else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("rtq.web"),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= _wording.FILTERS
_templates.globals |= {
    "GROUPS": _wording.GROUPS,
    "PAST": PAST,
    "COMMAND": COMMAND,
    "nonce": lambda: secrets.token_hex(8),
}


def page(request: Request, template: str, status: int = 200, /, **context: object) -> Response:
    html = _templates.get_template(template).render(
        links=Links(request), assets=_assets.version(), **context
    )
    return HTMLResponse(html, status)


def wants_json(request: Request) -> bool:
    """The page's script asks for JSON, so that it can stay on the page and keep what was typed."""
    return request.headers.get("accept") == "application/json"


def message(words: str, status: int = 200, **more: object) -> Response:
    """The JSON answer to a form, which static/scripts/5-forms.js shows."""
    return Response(to_json({"message": words, **more}), status, media_type="application/json")


def refusal(request: Request, status: int, words: str, *, asks_for_token: bool = False) -> Response:
    """For someone who has not been let in, so it tells nothing of the queue."""
    if wants_json(request):
        return message(words, status)
    return page(
        request,
        "refusal.html",
        status,
        title="Sign in" if asks_for_token else HTTPStatus(status).phrase,
        words=words,
        asks_for_token=asks_for_token,
        query=[pair for pair in request.query_params.multi_items() if pair[0] != "token"],
    )
