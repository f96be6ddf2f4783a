"""Limits that are set at run time, in place of declared ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rtq._calls.calls import lines
from rtq._connections.ops import Op, Script, pairs, text
from rtq._core.errors import InvalidInput
from rtq._core.text import quote, suggest
from rtq._declarations import resources
from rtq._store import requests

_LIMITS = resources.Limits.__optional_keys__


def change(name: object, limits: Mapping[str, object], by: str | None) -> Op[bool]:
    """Override these limits, and clear those that are None. Returns whether anything changed."""
    checked = resources.name_or_pattern(name)
    if not limits:
        raise InvalidInput("give concurrency, rate or budget; None clears that limit's override")
    for unknown in limits.keys() - _LIMITS:
        raise InvalidInput(f"there is no limit {quote(unknown)}{suggest(unknown, _LIMITS)}")
    stated = lines(resources.limit_fields(**limits))
    args = [checked, " ".join(limits), stated, requests.options(by, None)]
    return bool((yield Script("set_limits", args, replicate=True)) == b"ok")


def read() -> Op[dict[str, bytes]]:
    """The stored lines of each name and pattern."""
    found: dict[str, Any] = {}
    for key in ("overrides", "override_patterns"):
        cursor = None
        while cursor != "0":
            next_cursor, page = yield Script("read_overrides", [key, cursor or 0])
            found, cursor = found | pairs(page), text(next_cursor)
    return found
