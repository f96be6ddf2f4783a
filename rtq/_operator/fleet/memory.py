"""What every front end says about Redis's memory, and about the size of finished work."""

from __future__ import annotations

from rtq._connections.ops import Op
from rtq._core.errors import Error
from rtq._core.units import format_size
from rtq._models.fleet import Finding, Memory
from rtq._store import memory_use

# The alert RtqMemoryHigh and the dashboard have the same threshold.
_WARNING_PERCENT = 80


def _percent(memory: Memory) -> int | None:
    if memory.used_bytes is None or memory.max_bytes is None:
        return None
    return 100 * memory.used_bytes // memory.max_bytes


def is_high(memory: Memory) -> bool:
    return (_percent(memory) or 0) >= _WARNING_PERCENT


def has_too_many_failures(memory: Memory) -> bool:
    return memory.failed_bytes > 0 and memory.failed_bytes >= memory.retention_bytes


def use(memory: Memory) -> str:
    if memory.used_bytes is None:
        return "unknown, as the server hides INFO"
    if memory.max_bytes is None:
        return f"{format_size(memory.used_bytes)}, with no maxmemory"
    used, most = format_size(memory.used_bytes), format_size(memory.max_bytes)
    return f"{used} of {most} ({_percent(memory)}%)"


def finished(memory: Memory) -> str:
    return f"{format_size(memory.finished_bytes)} of {format_size(memory.retention_bytes)}"


def summary(memory: Memory) -> str:
    failed = f" Failed runs: {format_size(memory.failed_bytes)}." if memory.failed_bytes else ""
    return f"Memory: {use(memory)}. Finished work: {finished(memory)}.{failed}"


def high_warning(memory: Memory) -> str:
    return f"Redis uses {use(memory)}. At maxmemory it will refuse new tasks."


def failures_warning(memory: Memory) -> str:
    return (
        f"Failed runs take {format_size(memory.failed_bytes)}, which reaches retention's size of "
        f"{format_size(memory.retention_bytes)}. Retention keeps them, so retry or purge them."
    )


def _memory_finding(memory: Memory) -> tuple[str, str]:
    if memory.used_bytes is None:
        return "unknown", "the server hides INFO; watch its memory by other means"
    if is_high(memory):
        remedy = "Raise maxmemory, purge finished tasks, or lower retention's size."
        return "warning", f"{high_warning(memory)} {remedy}"
    return "ok", f"Redis uses {use(memory)}"


def _retention_finding(memory: Memory) -> tuple[str, str]:
    if has_too_many_failures(memory):
        return "warning", failures_warning(memory)
    failed = format_size(memory.failed_bytes)
    return "ok", f"finished work takes {finished(memory)}, and failed runs {failed}"


def findings() -> Op[list[Finding]]:
    """For `rtq doctor`. If the server cannot be read, the doctor's other checks say why."""
    try:
        memory = yield from memory_use.read()
    except Error:
        return [Finding(check="memory", level="unknown", message="it could not be read")]
    found = {"memory": _memory_finding(memory), "retention": _retention_finding(memory)}
    return [Finding(check=name, level=level, message=why) for name, (level, why) in found.items()]
