"""Reading how full Redis is, and how much of that is finished work."""

from __future__ import annotations

from rtq._connections.ops import Op, Script
from rtq._models.fleet import Memory
from rtq._store import server_info


def read() -> Op[Memory]:
    finished, failed, cap = yield Script("read_sizes")
    fields = yield from server_info.read("memory")
    info = {name: int(value) for name, value in fields.items() if value.isdigit()}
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
