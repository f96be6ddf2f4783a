"""The handlers that workers have published."""

from __future__ import annotations

from rtq._calls.published import HandlerInfo
from rtq._connections.ops import Op, read_hash


def read() -> Op[list[HandlerInfo]]:
    """All published handlers, sorted by name. A handler stays listed after its last worker
    stops."""
    found = (yield from read_hash("handlers")).fields
    return [HandlerInfo.decode(name, found[name]) for name in sorted(found)]
