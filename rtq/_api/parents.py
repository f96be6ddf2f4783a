"""`ctx.parents`. A wide join costs memory only as its handler reads it, a page at a time."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, ItemsView, Iterator, ValuesView
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

from rtq._api.registry import Registry
from rtq._attempts import reads
from rtq._attempts.messages import Message
from rtq._codec import values
from rtq._connections.ops import SLICE
from rtq._models.tasks import TaskInfo
from rtq._store.attempt_context import AttemptContext
from rtq._store.rows import Row, has_all_parents, task_info

Read: TypeAlias = Callable[[Message], Any]

_PAGES_KEPT = 16  # Each is a few megabytes at most.


class _WideJoinInfo(TaskInfo):
    """A parent that is a wide join itself. Its list of parents is read on first use."""

    _read: Read

    @cached_property
    def parents(self) -> list[str]:
        found: list[str] = self._read(reads.ReadParentIds(self.id))
        return found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskInfo) and _fields_of(self) == _fields_of(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(TaskInfo, **_fields_of(self)), ()


def _fields_of(info: TaskInfo) -> dict[str, Any]:
    return {field.name: getattr(info, field.name) for field in fields(info)}


def _rebuilt(row: Row, registry: Registry) -> TaskInfo:
    info = task_info(row)
    if definition := registry.handlers.get(info.name):
        with suppress(Exception):  # The parent may have failed for that. This task is to say so.
            args, kwargs = definition.signature.decode(row.get("payload", b""))
            info = replace(info, args=args, kwargs=kwargs)
    if "result" in row:
        stored = values.decode(row["result"], typed=True)
        info = replace(info, result=registry.rebuild_result(info.name, stored))
    return info


def _info(row: Row, read: Read, registry: Registry) -> TaskInfo:
    info = _rebuilt(row, registry)
    if has_all_parents(row):
        return info
    wide = object.__new__(_WideJoinInfo)
    vars(wide).update(vars(info), _read=read)
    del vars(wide)["parents"]
    return wide


class _Position(int):
    """Unlike any value that a handler could store."""

    __slots__ = ()


class _Values(ValuesView[Any]):
    _mapping: dict[str, Any]

    def __reversed__(self) -> Iterator[Any]:
        return (self._mapping[id] for id in reversed(self._mapping))


class _Items(ItemsView[str, Any]):
    _mapping: dict[str, Any]

    def __reversed__(self) -> Iterator[tuple[str, Any]]:
        return ((id, self._mapping[id]) for id in reversed(self._mapping))


class _PagedParents(dict[str, Any]):
    """A dict whose values are read in pages. Until it is set, each key holds its position."""

    def __init__(self, ids: list[str], read: Read, registry: Registry) -> None:
        super().__init__(zip(ids, map(_Position, range(len(ids))), strict=True))
        self._ids, self._read, self._registry = ids, read, registry
        self._pages: OrderedDict[int, dict[str, TaskInfo]] = OrderedDict()
        self._page_size = SLICE

    def __getitem__(self, id: str) -> Any:
        held = super().__getitem__(id)
        if type(held) is not _Position:
            return held
        for page in reversed(list(self._pages.values())):
            if id in page:
                return page[id]
        # From a page's boundary, so that a walk backwards shares pages too.
        page = self._load(held - held % self._page_size)
        return (page if id in page else self._load(int(held)))[id]

    def _load(self, position: int) -> dict[str, TaskInfo]:
        rows = self._read(reads.ReadTasks(self._ids[position : position + SLICE]))
        if position + len(rows) < len(self._ids):
            self._page_size = len(rows)  # Large tasks make short pages.
        infos = (_info(row, self._read, self._registry) for row in rows if row)
        page = self._pages[position] = {info.id: info for info in infos}
        if len(self._pages) > _PAGES_KEPT:
            self._pages.popitem(last=False)
        return page

    # dict's own forms of all that follow would hand out the positions. So would `dict(parents)`,
    # unless `__iter__` is defined.

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()

    def get(self, id: str, default: Any = None) -> Any:
        return self[id] if id in self else default  # noqa: SIM401

    def values(self) -> Any:
        return _Values(self)

    def items(self) -> Any:
        return _Items(self)

    def copy(self) -> dict[str, Any]:
        return dict(self.items())

    def pop(self, id: str, *default: Any) -> Any:
        if id in self:
            self[id] = self[id]
        return super().pop(id, *default)

    def popitem(self) -> tuple[str, Any]:
        for id in reversed(self):
            return id, self.pop(id)
        return super().popitem()

    def setdefault(self, id: str, default: Any = None) -> Any:
        super().setdefault(id, default)
        return self[id]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and len(other) == len(self) and self.copy() == dict(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"<{len(self):,} parents>"

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


def parents_of(
    id: str, context: AttemptContext | None, read: Read, registry: Registry
) -> dict[str, TaskInfo]:
    if context is None:
        return {}
    if context["parents"] is None:
        return _PagedParents(read(reads.ReadParentIds(id, only_stored=True)), read, registry)
    return {info.id: info for info in (_info(row, read, registry) for row in context["parents"])}
