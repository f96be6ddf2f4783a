"""Values as JSON, for people and other programs to read."""

from __future__ import annotations

import base64
import json
import math
from typing import Any

from rtq._codec import scalars

MAX_EXACT_INTEGER = 2**53 - 1
"""JavaScript holds every number as a float, and so rounds a larger integer."""


def _jsonable(value: Any, most: float) -> Any:
    """An integer beyond `most` becomes text."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int):
        return value if abs(value) <= most else str(value)
    if isinstance(value, dict):
        return {str(key): _jsonable(item, most) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item, most) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return {name: _jsonable(getattr(value, name), most) for name in value.__dataclass_fields__}
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return scalars.as_text(value) or value


def to_json(
    value: object,
    *,
    ascii_only: bool = True,
    indent: int | None = None,
    for_javascript: bool = False,
) -> str:
    """Strict JSON. Times and durations become ISO text, and bytes {"base64": ...}. UUIDs, decimals,
    NaN and infinity become text, and secrets are masked. `for_javascript`, so does an integer that
    it would round."""
    plain = _jsonable(value, MAX_EXACT_INTEGER if for_javascript else math.inf)
    return json.dumps(plain, ensure_ascii=ascii_only, indent=indent, default=repr)
