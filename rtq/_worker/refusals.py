"""Finding the one item of a batch that Redis always refuses, so that the others get through.

A worker repeats a failed call until it succeeds. That is right while the server is the trouble, but
one attempt's bad write would then hold up every attempt that shares the call.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias, TypeVar

from rtq._attempts.reports import Report, failure_report
from rtq._core.errors import Damaged, Error, ErrorReply, Unavailable
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work

T = TypeVar("T")
ErrorTypes: TypeAlias = tuple[type[Error], ...]

_TRIES = 3
# A server or a proxy may hang up on a request that it finds too large, which looks like an outage.
_LARGE_BYTES = 256 * 1024


def suspicious(size: int) -> ErrorTypes:
    """The errors that the contents of a call of this many bytes may have caused."""
    return (ErrorReply, Unavailable) if size >= _LARGE_BYTES else (ErrorReply,)


def report(what: str, error: Error, *, fatal: bool = False) -> Report:
    """Pass `fatal` for finished work, which a retry would repeat only to be refused again."""
    if isinstance(error, Damaged):
        return failure_report("error", str(error))
    why = str(error)
    if isinstance(error, Unavailable):
        why = f"it takes smaller writes, so this one may be too large for it ({error})"
    return failure_report("error", f"Redis refuses {what}: {why}", fatal=1 if fatal else None)


async def send_all(
    store: RetryingStore,
    items: Sequence[T],
    send: Callable[[Sequence[T], ErrorTypes], Awaitable[object]],
    refuse: Callable[[T, Error], object],
    size: Callable[[T], int] = lambda _: 0,
) -> None:
    """Each item is sent or refused, in order.

    `send` makes one call, which it repeats after any error but those of the given types. An item
    is refused only if it fails alone several times, while empty calls succeed in between.
    """
    errors = suspicious(sum(map(size, items))) if items else ()
    for tries in range(1, _TRIES + 1):
        try:
            await send(items, errors)
            return
        except (ErrorReply, Unavailable, Damaged) as error:
            # If the fault is the server's and not an item's, these two calls wait until it ends.
            await store.run(work.ping)
            await send([], ())
            if len(items) > 1:
                break
            if tries == _TRIES or isinstance(error, Damaged):
                refuse(items[0], error)
                return
    middle = len(items) // 2
    for half in (items[:middle], items[middle:]):
        await send_all(store, half, send, refuse, size)
