"""Putting the API together."""

from __future__ import annotations

import re
from collections.abc import Iterable

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from rtq._api.app import App
from rtq._core import units
from rtq._core.version import VERSION
from rtq.http import _errors, _openapi
from rtq.http._front import Front, hide_tokens_from_uvicorn
from rtq.http._routes import client, health, runs, schedules, sequences, tasks, tokens
from rtq.http._service import Service

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?", re.ASCII)
_DEFAULT_PORT = re.compile(r"(http://.*):80|(https://.*):443")


def _origin(given: object) -> str:
    """As a browser writes it in its Origin header."""
    if not (isinstance(given, str) and _ORIGIN.fullmatch(origin := given.lower().rstrip("/"))):
        raise units.refuse("an origin", "one site, such as https://app.example.com", given)
    return found[1] or found[2] if (found := _DEFAULT_PORT.fullmatch(origin)) else origin


def assemble(app: App, origins: Iterable[str], max_body: int) -> ASGIApp:
    allowed = [*map(_origin, [origins] if isinstance(origins, str) else origins)]
    api = FastAPI(
        title="rtq",
        version=VERSION,
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False},  # A span would have the query, and so the token.
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.service = Service(app, max_body)
    for module in (tasks, runs, sequences, schedules, tokens):
        api.include_router(module.router, prefix="/v1", responses=_errors.RESPONSES)
    api.include_router(client.router, prefix="/v1")
    api.include_router(health.router)
    api.include_router(_openapi.router)
    _errors.report_for(api)
    hide_tokens_from_uvicorn()
    if not allowed:
        return Front(api)
    return CORSMiddleware(
        Front(api),
        allow_origins=allowed,
        allow_methods=["GET", "POST", "PUT", "DELETE"],
        allow_headers=["Authorization", "Idempotency-Key", "Last-Event-ID"],
        expose_headers=["Retry-After"],
    )
