"""Values as JSON, for people and other programs to read."""

from __future__ import annotations

import base64
import json
import math
from typing import Any

from rtq._codec import scalars


def _jsonable(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return {name: _jsonable(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return scalars.as_text(value) or value


def to_json(value: object, *, ascii_only: bool = True, indent: int | None = None) -> str:
    """Strict JSON. Times and durations become ISO text, and bytes {"base64": ...}. UUIDs, decimals,
    NaN and infinity become text, and secrets are masked."""
    return json.dumps(_jsonable(value), ensure_ascii=ascii_only, indent=indent, default=repr)
