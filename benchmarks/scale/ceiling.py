"""The rate that one namespace can sustain: Redis's CPU for a task, from enqueue to erasure."""

from benchmarks.internals import advance_clock, apply_retention, completions
from benchmarks.scale.site import Site, site, wait_until

ARGUMENT = "x" * 100


async def _noop(data: str = "") -> None:
    """A producer that declares a handler need not ask Redis for its options at each enqueue."""


def _with_erasure(at: Site, size: int, cpu: dict[str, float]) -> str:
    advance_clock(at.app, 25 * 3600)
    with at.meter.measure() as erasure:
        apply_retention(at.app)
    at.expect_count("completed", 0)
    each = {part: seconds / size * 1e6 for part, seconds in (cpu | {"erase": erasure.cpu}).items()}
    parts, total = ", ".join(f"{part} {us:.0f}" for part, us in each.items()), sum(each.values())
    return f"{round(1e6 / total, -2):,.0f} a second, at {total:.0f} µs of Redis a task ({parts})"


def in_bulk(size: int, *, keep: bool = True) -> str:
    with site() as at:
        at.burst()  # Loads the Lua.
        noop = at.app.task(_noop, name="noop", keep=keep)
        with at.meter.measure() as enqueue:
            at.enqueue(noop.prepare(ARGUMENT) for _ in range(size))
        with at.meter.measure() as drain:
            at.burst()
        if completions(at.app) != size:
            raise RuntimeError("the worker did not complete every task once")
        return _with_erasure(at, size, {"enqueue": enqueue.cpu, "drain": drain.cpu})


def singly(size: int, *, keep: bool = True) -> str:
    """The worker keeps up with the producer, so its batches are small."""
    with site() as at:
        noop = at.app.task(_noop, name="noop", keep=keep)
        with at.worker(), at.meter.measure() as flow:
            for _ in range(size):
                noop.enqueue(ARGUMENT)
            wait_until(lambda: completions(at.app) > size, "the tasks to complete")
        return _with_erasure(at, size, {"enqueue and drain": flow.cpu})
