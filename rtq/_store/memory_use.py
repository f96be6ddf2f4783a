"""Reading how full Redis is, and how much of that is finished work."""

from __future__ import annotations

from rtq._connections.ops import Op, RawCommand, Script, text
from rtq._core.errors import ErrorReply, Forbidden
from rtq._models.fleet import Memory


def _info() -> Op[dict[str, str]]:
    """Empty if the server hides INFO, as an ACL or a managed service may."""
    try:
        reply = yield RawCommand(("INFO", "memory"))
    except (ErrorReply, Forbidden):
        return {}
    return dict(line.split(":", 1) for line in text(reply).splitlines() if ":" in line)


def read() -> Op[Memory]:
    finished, failed, cap = yield Script("read_sizes")
    info = {name: int(value) for name, value in (yield from _info()).items() if value.isdigit()}
    used = info.get("used_memory")
    if used is not None:  # Redis leaves some buffers out when it compares with maxmemory.
        used -= info.get("mem_not_counted_for_evict", 0)
    return Memory(
        used_bytes=used,
        max_bytes=info.get("maxmemory") or None,
        finished_bytes=finished,
        failed_bytes=failed,
        retention_bytes=cap,
    )
