"""`--max-memory`."""

from __future__ import annotations

from functools import cache

import psutil

_this_process = cache(psutil.Process)


def excess(limit: int | None) -> str | None:
    """Says how much memory this process uses, if that is over the limit."""
    if limit and (used := _this_process().memory_info().rss) > limit:
        return f"it holds {used / 2**20:,.0f} MiB, which is over --max-memory"
    return None
