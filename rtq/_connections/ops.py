"""Operations on Redis, written once for sync and async callers.

An operation is a generator. It yields a request, such as `Script("pause", [queue])`, and is sent
the reply. `Link.run` and `Link.arun` do the sending.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

SLICE = 64
"""How many tasks go in one call, to keep it short. The Lua has the same figure."""
SLICE_BYTES = 2 * 1024 * 1024

Argument: TypeAlias = str | bytes | int | float


class Script(NamedTuple):
    """Run one of lua/entry_points. With `replicate`, also wait for replicas to have the write."""

    script: str
    args: Sequence[Argument] = ()
    replicate: bool = False


class RawCommand(NamedTuple):
    """Send a plain command to the namespace's server. `replicate` is as for `Script`."""

    command: tuple[Argument, ...]
    replicate: bool = False


class AwaitEnd(NamedTuple):
    """Sleep until there is a hint that a task or a run has finished, or for at most `seconds`."""

    id: str
    seconds: float = 0
    or_streams: bool = False
    """Also wake when the task's stream has grown."""


class Sleep(NamedTuple):
    """Do nothing for a while, without blocking an event loop."""

    seconds: float


class Blocking(NamedTuple):
    """Call these functions side by side, off any event loop. The reply has their done futures."""

    functions: Sequence[Callable[[], Any]]


class GetVault:
    """Answered at once, with the vault of the link that runs the operation."""


Op: TypeAlias = Generator[Script | RawCommand | AwaitEnd | Sleep | Blocking | GetVault, Any, T]


def chunks(items: Sequence[T], size: int = SLICE) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]


def text(value: bytes | int) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def pairs(flat: Sequence[Any]) -> dict[str, Any]:
    return {text(flat[at]): flat[at + 1] for at in range(0, len(flat), 2)}


def split_row(row: bytes) -> tuple[dict[str, str], bytes]:
    """The fields and the value of a row: lines of "name value", a blank line, and any bytes."""
    head, _, value = row.partition(b"\n\n")
    return dict(line.split(" ", 1) for line in text(head).split("\n")), value


def parse_lane(lane: str) -> tuple[str, int, str, list[str]]:
    """A lane's queue, priority, handler and needs."""
    queue, priority, name, *needs = lane.split(" ")
    return queue, int(priority), name, needs


@lru_cache(maxsize=1024)
def handler_of(lane: bytes) -> str:
    return parse_lane(lane.decode())[2]


class Hash(NamedTuple):
    now: int
    """The server's time, in milliseconds."""
    fields: dict[str, bytes]


def read_hash(name: str, fields: Sequence[str] = ()) -> Op[Hash]:
    """Some fields of one of the namespace's small hashes, or all of them."""
    reply = pairs((yield Script("read_hash", [name, *fields])))
    return Hash(reply["now"], pairs(reply["fields"]))
