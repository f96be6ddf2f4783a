"""Reading all of something large, a page at a time. What stays stored throughout is found."""

from __future__ import annotations

from rtq._connections.ops import Argument, Op, RawCommand, text
from rtq._core.errors import Unavailable
from rtq._store import server_info

_PAGE = 1000
_MAX_PAGES = 10_000_000


def _missed() -> Unavailable:
    return Unavailable(
        "a search may have missed keys, as in a failover or a slot's move; try again"
    )


def server_of(key: str) -> Op[tuple[bool, str | None]]:
    """Whether the key exists, and which process has it. Naming a key follows a slot that moved."""
    exists = bool((yield RawCommand(("EXISTS", key))))
    return exists, (yield from server_info.read("server")).get("run_id")


class KeyScan:
    """The namespace's keys, without its prefix. Run `next_page` until `done`.

    SCAN names no key, so a cluster answers it even from a node that has lost the slot. And a cursor
    means nothing to another server. So the last page raises `Unavailable` unless the scan has met
    the key `meta`, and that is still on the server where the scan began.
    """

    def __init__(self, prefix: str) -> None:
        self.done = False
        self._prefix, self._cursor, self._pages = prefix, 0, 0
        self._awaits_meta = False
        self._server: str | None = None

    def next_page(self) -> Op[list[str]]:
        meta = f"{self._prefix}meta"
        if not self._pages:
            self._awaits_meta, self._server = yield from server_of(meta)
        cursor, page = yield RawCommand(
            ("SCAN", self._cursor, "MATCH", f"{self._prefix}*", "COUNT", _PAGE)
        )
        found = [text(key).removeprefix(self._prefix) for key in page]
        self._cursor, self._pages = int(cursor), self._pages + 1
        self._awaits_meta &= "meta" not in found
        if not self._cursor or self._pages == _MAX_PAGES:
            _, server = yield from server_of(meta)
            if self._cursor or self._awaits_meta or server != self._server:
                raise _missed()
            self.done = True
        return found


def keys(prefix: str, start: str = "") -> Op[set[str]]:
    """The namespace's keys that begin with `start`, without its prefix."""
    scan, found = KeyScan(prefix), set[str]()
    while not scan.done:
        found.update(key for key in (yield from scan.next_page()) if key.startswith(start))
    return found


def _scan(command: tuple[Argument, str]) -> Op[list[str]]:
    cursor, page = yield RawCommand((*command, 0, "COUNT", _PAGE))
    if not int(cursor):
        return [*map(text, page)]
    # It takes several pages, which must all come from one server. So note which, and begin again.
    _, server = yield from server_of(command[1])
    cursor, found = 0, list[str]()
    while True:
        cursor, page = yield RawCommand((*command, cursor, "COUNT", _PAGE))
        found += map(text, page)
        if not int(cursor):
            break
    if server != (yield from server_of(command[1]))[1]:
        raise _missed()
    return found


def set_members(key: str) -> Op[set[str]]:
    return set((yield from _scan(("SSCAN", key))))


def hash_fields(key: str) -> Op[dict[str, str]]:
    found = yield from _scan(("HSCAN", key))
    return dict(zip(found[::2], found[1::2], strict=True))


def sorted_set_members(key: str) -> Op[set[str]]:
    return set((yield from _scan(("ZSCAN", key)))[::2])
