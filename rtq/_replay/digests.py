"""The digests by which a replay recognises a call and its arguments.

A digest is the same in any process, whatever the order of a set or a dict.
"""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from rtq._core.errors import InvalidInput

# A list's hash is cached if it has this many items and bytes, and is nested no deeper than this.
_LONG_ITEMS, _LONG_BYTES, _DEPTH = 8, 1024, 4
_LONG_TEXT, _HUGE_TEXT = 256, 1024 * 1024
_ITEMS_AT_ONCE = 16  # Hash in pieces, since a long list's whole JSON is slow to allocate.
_NOT_DATA = (TypeError, ValueError, RecursionError)


def _plain(value: Any) -> Any:
    if isinstance(value, type):  # Such as the model that an answer is to fit.
        return [value.__module__, value.__qualname__]
    if isinstance(value, set | frozenset):
        return sorted(map(_whole, value))
    if isinstance(value, bytes | bytearray):
        return [type(value).__name__, hashlib.blake2b(value).hexdigest()]
    if isinstance(value, date | time | timedelta | Decimal | UUID | PurePath | Enum | range):
        return [type(value).__name__, str(value)]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return [type(value).__name__, fields]
    if type(value).__module__.startswith("rtq.") and hasattr(value, "id"):  # A task or a run.
        return value.id
    if hasattr(value, "model_dump"):
        return [type(value).__name__, value.model_dump()]
    if hasattr(value, "get_secret_value"):
        return [type(value).__name__, value.get_secret_value()]
    raise TypeError(f"one is of type {type(value).__name__}")


def _plain_without_defaults(value: Any) -> Any:
    """Leaves out fields at their defaults, so that adding such a field changes no digest."""
    plain, kind = _plain(value), type(value)
    if dataclasses.is_dataclass(kind):
        fields: Any = {field.name: field for field in dataclasses.fields(kind)}
    elif not (fields := getattr(kind, "model_fields", None)):
        return plain
    if not isinstance(plain[1], dict):  # A root model.
        return plain
    kept = {
        name: item
        for name, item in plain[1].items()
        if name not in fields or not _is_default(fields[name], getattr(value, name))
    }
    return [plain[0], kept]


def _is_default(field: Any, value: object) -> bool:
    """Only built-in factories are called, since another may draw an id or read a clock."""
    factory = field.default_factory
    default = factory() if factory in (list, dict, set, tuple) else field.default
    return type(value) is type(default) and bool(value == default)


_whole = json.JSONEncoder(sort_keys=True, default=_plain).encode
_encode_argument = json.JSONEncoder(
    sort_keys=True, default=lambda value: _shortened(_plain_without_defaults(value))
).encode


def _argument(value: object) -> str:
    return _encode_argument(_shortened(value))


def _shortened(value: Any) -> Any:
    """The value with each long text replaced by its digest, which is quicker than its JSON."""
    if isinstance(value, str) and len(value) > _LONG_TEXT:
        return {"text": hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()}
    if isinstance(value, dict):
        return {name: _shortened(item) for name, item in value.items()}
    return [*map(_shortened, value)] if isinstance(value, list | tuple) else value


def _not_data(error: Exception) -> InvalidInput:
    return InvalidInput(
        f"a step is found again by its arguments, so they must be data, but {error}; "
        "give the step a key, or let its function close over that value, as a lambda does"
    )


def digest(*parts: object) -> str:
    try:
        return hashlib.blake2b(_whole(parts).encode(), digest_size=12).hexdigest()
    except _NOT_DATA as error:
        raise _not_data(error) from None


class _Prefix(NamedTuple):
    """A copy of a list that was hashed, and the hash's state before and after its items."""

    before: bytes
    items: list[Any]
    after: hashlib.blake2b


class Digests:
    """An agent passes its growing list of messages to a step in every turn. Hashing all of it each
    time would take quadratic time, so this hashes only the items that were added."""

    def __init__(self) -> None:
        self._prefixes: dict[tuple[object, ...], _Prefix] = {}

    def of_call(self, kind: str, outer: str | None, name: str, arguments: Sequence[object]) -> str:
        """Equal to `digest` of the same four values."""
        return self._of((kind, outer, name, arguments), _whole, (name,), 12)

    def of_arguments(self, name: str, arguments: Sequence[object]) -> tuple[str, ...]:
        return tuple(
            self._of(value, _argument, (name, "argument", position), 8)
            for position, value in enumerate(arguments)
        )

    def _of(
        self, value: object, encode: Callable[[object], str], place: tuple[object, ...], size: int
    ) -> str:
        try:
            return self._feed(hashlib.blake2b(digest_size=size), value, encode, place).hexdigest()
        except _NOT_DATA as error:
            raise _not_data(error) from None

    def _feed(
        self,
        state: hashlib.blake2b,
        value: Any,
        encode: Callable[[object], str],
        place: tuple[object, ...],
    ) -> hashlib.blake2b:
        """Hash the value's JSON piece by piece. `place` says where in which call the value is."""
        if encode is _whole and _is_huge_text(value):
            return _feed_huge_text(state, value)
        if type(value) is str or not _has(_is_hashed_in_pieces, value, _DEPTH):
            state.update(encode(value).encode())
            return state
        if _is_long_list(value):
            return self._feed_long_list(state, list(value), encode, place)
        is_dict = type(value) is dict
        state.update(b"{" if is_dict else b"[")
        for position, at in enumerate(sorted(value) if is_dict else range(len(value))):
            state.update(b", " * bool(position) + f"{encode(at)}: ".encode() * is_dict)
            state = self._feed(state, value[at], encode, (*place, at))
        state.update(b"}" if is_dict else b"]")
        return state

    def _feed_long_list(
        self,
        state: hashlib.blake2b,
        items: list[Any],
        encode: Callable[[object], str],
        place: tuple[object, ...],
    ) -> hashlib.blake2b:
        before, known, copies = state.digest(), self._prefixes.get(place), []
        if known and known.before == before and items[: len(known.items)] == known.items:
            state, copies = known.after.copy(), known.items
        added = items[len(copies) :]
        state.update(b"" if copies else b"[")
        size = 0
        for start in range(0, len(added), _ITEMS_AT_ONCE):
            text = encode(added[start : start + _ITEMS_AT_ONCE])[1:-1].encode()
            state.update(b", " * bool(copies or start) + text)
            size += len(text)
        if copies or size >= _LONG_BYTES:
            with suppress(TypeError):  # A model may hold something that cannot be copied.
                self._prefixes[place] = _Prefix(before, copies + _copy(added), state.copy())
        state.update(b"]")
        return state


def _feed_huge_text(state: hashlib.blake2b, text: str) -> hashlib.blake2b:
    """Its whole JSON would be two more copies of it."""
    state.update(b'"')
    for start in range(0, len(text), _HUGE_TEXT):
        state.update(_whole(text[start : start + _HUGE_TEXT])[1:-1].encode())
    state.update(b'"')
    return state


def has_long_list(arguments: Sequence[object]) -> bool:
    return any(_has(_is_long_list, each, _DEPTH) for each in arguments)


def _is_long_list(value: Any) -> bool:
    return type(value) in (list, tuple) and len(value) >= _LONG_ITEMS


def _is_huge_text(value: Any) -> bool:
    return type(value) is str and len(value) > _HUGE_TEXT


def _is_hashed_in_pieces(value: Any) -> bool:
    return _is_long_list(value) or _is_huge_text(value)


def _has(is_wanted: Callable[[Any], bool], value: Any, depth: int) -> bool:
    """Is the value wanted, or any part of it in the first `depth` levels?"""
    if not depth or is_wanted(value):
        return bool(depth)
    if type(value) is dict and all(type(name) is str for name in value):
        return any(_has(is_wanted, item, depth - 1) for item in value.values())
    return type(value) in (list, tuple) and any(_has(is_wanted, item, depth - 1) for item in value)


def _copy(value: Any) -> Any:
    """A snapshot, to detect later changes to the value. Tasks and runs are not copied."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {name: _copy(item) for name, item in value.items()}
    if isinstance(value, list):
        return [*map(_copy, value)]
    if isinstance(value, tuple):
        return (*map(_copy, value),)
    return value if type(value).__module__.startswith("rtq.") else copy.deepcopy(value)
