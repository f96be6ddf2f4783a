"""The script with which a page follows a stream. It needs no key."""

from __future__ import annotations

from importlib.resources import files

from fastapi import APIRouter, Response

_SCRIPT = files("rtq.http").joinpath("client.js").read_bytes()

router = APIRouter(include_in_schema=False)


@router.get("/client.js")
async def client_script() -> Response:
    return Response(_SCRIPT, media_type="text/javascript")
