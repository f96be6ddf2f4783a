"""The routes for probes. They need no key."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from rtq._operator.tasks import queries
from rtq.http._caller import service_of
from rtq.http._json import reply

router = APIRouter(include_in_schema=False)


@router.api_route("/livez", methods=["GET", "HEAD"])
async def is_alive() -> Response:
    return reply({"ok": True})


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def reaches_redis(request: Request) -> Response:
    await service_of(request).run(queries.now())
    return reply({"ok": True})
