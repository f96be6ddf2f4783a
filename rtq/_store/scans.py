"""Reading all of something large, a page at a time. What stays stored throughout is found."""

from __future__ import annotations

from rtq._connections.ops import Argument, Op, RawCommand, text

_PAGE = 1000


def _scan(command: tuple[Argument, ...], *options: Argument) -> Op[list[str]]:
    found: list[str] = []
    cursor = 0
    while True:
        cursor, page = yield RawCommand((*command, cursor, *options, "COUNT", _PAGE))
        found += map(text, page)
        if not (cursor := int(cursor)):
            return found


def keys(prefix: str, pattern: str) -> Op[set[str]]:
    """The namespace's keys that match, without its prefix."""
    return {
        key.removeprefix(prefix) for key in (yield from _scan(("SCAN",), "MATCH", prefix + pattern))
    }


def set_members(key: str) -> Op[set[str]]:
    return set((yield from _scan(("SSCAN", key))))


def hash_fields(key: str) -> Op[dict[str, str]]:
    found = yield from _scan(("HSCAN", key))
    return dict(zip(found[::2], found[1::2], strict=True))


def sorted_set_members(key: str) -> Op[set[str]]:
    return set((yield from _scan(("ZSCAN", key)))[::2])
