"""`ctx.parents`. A task may have 100,000 parents, so they are read only as they are used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

from rtq._api.job import AppView
from rtq._api.registry import Registry
from rtq._attempts import reads
from rtq._attempts.messages import Message
from rtq._codec import values
from rtq._connections.ops import SLICE, pairs, text
from rtq._models.tasks import TaskInfo
from rtq._replay.downloads import has_blobs, with_values
from rtq._store.attempt_context import AttemptContext
from rtq._store.rows import Row, has_all_parents, task_info

Read: TypeAlias = Callable[[Message], Any]

_Page: TypeAlias = dict[str, TaskInfo | Row]
"""A parent that has blobs stays a row, and is loaded each time that it is asked for."""

_PAGES_KEPT = 16  # Each is a few megabytes at most.


class _WideJoinInfo(TaskInfo):
    """A parent that has many parents itself. Their ids are read on first use."""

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
        with suppress(Exception):  # Bad arguments may be why the parent failed.
            args, kwargs = definition.signature.decode(row.get("payload", b""))
            info = replace(info, args=args, kwargs=kwargs)
    if "result" in row:
        stored = values.decode(row["result"], typed=True)
        info = replace(info, result=registry.rebuild_result(info.name, stored))
    return info


class Parents(Mapping[str, TaskInfo]):
    """Read-only. Parents that did not come with the attempt are read from Redis in pages."""

    def __init__(self, id: str, context: AttemptContext | None, read: Read, app: AppView) -> None:
        self._context, self._read, self._app = context, read, app
        self._pages: dict[int, _Page] = {}
        self._page_size = SLICE
        rows = context["parents"] if context else []
        if rows is None:
            self._ids: list[str] = read(reads.ReadParentIds(id, only_stored=True))
        else:
            self._ids = list(self._keep_page(0, rows))
        self._positions = {id: position for position, id in enumerate(self._ids)}

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._ids)

    def __contains__(self, id: object) -> bool:
        return id in self._positions

    def __repr__(self) -> str:
        return f"<{len(self):,} parents>"

    def __getitem__(self, id: str) -> TaskInfo:
        found = self._find(id)
        return found if isinstance(found, TaskInfo) else self._info(found)

    def _info(self, row: Row) -> TaskInfo:
        vault, registry = self._app.vault, self._app.registry
        info = vault.within_limit(_rebuilt, with_values(row, vault, self._context), registry)
        if has_all_parents(row):
            return info
        wide = object.__new__(_WideJoinInfo)
        vars(wide).update(vars(info), _read=self._read)
        del vars(wide)["parents"]
        return wide

    def _find(self, id: str) -> TaskInfo | Row:
        position = self._positions[id]
        for page in reversed(list(self._pages.values())):
            if id in page:
                return page[id]
        # Start at a page's boundary, so that a walk backwards also reads each page once.
        page = self._load(position - position % self._page_size)
        return (page if id in page else self._load(position))[id]

    def _load(self, position: int) -> _Page:
        rows = self._read(reads.ReadTasks(self._ids[position : position + SLICE]))
        if position + len(rows) < len(self._ids):
            self._page_size = len(rows)  # Large tasks make short pages.
        return self._keep_page(position, rows)

    def _keep_page(self, position: int, rows: list[Row]) -> _Page:
        page: _Page = {
            text(pairs(row["record"])["id"]): (row if has_blobs(row) else self._info(row))
            for row in filter(None, rows)
        }
        self._pages[position] = page
        if len(self._pages) > _PAGES_KEPT:
            del self._pages[next(iter(self._pages))]
        return page
