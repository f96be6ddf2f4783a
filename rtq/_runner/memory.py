"""`--max-memory`."""

from __future__ import annotations

import os
import resource
import sys


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")
    except OSError:  # Without /proc, only the peak is to be had.
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024


def excess(limit: int | None) -> str | None:
    """Words for how much this process holds, if that is over the limit."""
    if limit and (used := _resident_bytes()) > limit:
        return f"it holds {used / 2**20:,.0f} MiB, which is over --max-memory"
    return None
