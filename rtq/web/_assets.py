"""The style sheet, the script and the icon. They hold no data, so they need no login."""

from __future__ import annotations

import hashlib
from functools import cache
from importlib.resources import files

from starlette.responses import Response

# Each asset is made of the files in its folder, joined in order of name.
_ASSETS = {
    "/static/console.css": ("styles", "text/css"),
    "/static/console.js": ("scripts", "text/javascript"),
    "/static/icon.svg": ("icon", "image/svg+xml"),
}


@cache
def _content(folder: str) -> bytes:
    parts = sorted(files("rtq.web").joinpath("static", folder).iterdir(), key=lambda it: it.name)
    return b"\n".join(part.read_bytes() for part in parts)


@cache
def version() -> str:
    """A digest of the assets. Their addresses carry it, so a browser may cache them for good."""
    everything = b"".join(_content(folder) for folder, _ in _ASSETS.values())
    return hashlib.sha256(everything).hexdigest()[:12]


def response(path: str) -> Response | None:
    if path not in _ASSETS:
        return None
    folder, media_type = _ASSETS[path]
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(_content(folder), headers=headers, media_type=media_type)
