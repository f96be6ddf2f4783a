"""Database connections in a worker. rtq treats an attempt as Django treats a request."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from rtq._api.context import Context
from rtq._runner.pipe import Pipe
from rtq.contrib.django._sandbox import awith_the_tests_connections, with_the_tests_connections


def around_plain(ctx: Context) -> Iterator[None]:
    if _is_async(ctx):
        yield
        return
    with tidied() if _is_in_worker(ctx) else with_the_tests_connections():
        yield


async def around_async(ctx: Context) -> AsyncIterator[None]:
    async with _own_thread() if _is_in_worker(ctx) else awith_the_tests_connections():
        yield


@contextmanager
def tidied() -> Iterator[None]:
    _prepare_once()
    _tidy()
    try:
        yield
    finally:
        _tidy()


@asynccontextmanager
async def _own_thread() -> AsyncIterator[None]:
    """As under ASGI, each attempt gets a thread for the ORM, and so its own connections.
    With one shared thread, a slow query would hold up all attempts."""
    _prepare_once()
    async with ThreadSensitiveContext() as scope:
        try:
            yield
        finally:
            # Older asgiref would block the loop until the thread ends, behind any hung query.
            if thread := SyncToAsync.context_to_thread_executor.pop(scope, None):
                closed = thread.submit(db.connections.close_all)
                thread.shutdown(wait=False)
                await asyncio.shield(asyncio.wrap_future(closed))


def _is_in_worker(ctx: Context) -> bool:
    return isinstance(ctx._execution.host.channel, Pipe)


def _is_async(ctx: Context) -> bool:
    definition = ctx._client.registry.handlers.get(ctx.name)
    return bool(definition and definition.is_async)


def _tidy() -> None:
    db.reset_queries()
    for connection in db.connections.all(initialized_only=True):
        if connection.in_atomic_block:  # Django never reconnects inside an unfinished `atomic`.
            connection.close()
            del db.connections[connection.alias]
        else:
            connection.close_if_unusable_or_obsolete()
            connection.health_check_enabled = True  # The app's import may have opened it.


@cache
def _prepare_once() -> None:
    # Without health checks, each dead connection after a database restart would fail an attempt.
    for settings in db.connections.settings.values():
        settings["CONN_HEALTH_CHECKS"] = True
    connection_created.connect(_watch)


def _watch(connection: BaseDatabaseWrapper, **_: object) -> None:
    """Have a broken connection close itself, since `_tidy` cannot reach those of other threads."""
    if _close_if_broken not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _close_if_broken)  # Django pops from the end.


def _close_if_broken(
    execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]
) -> Any:
    try:
        return execute(sql, params, many, context)
    except (db.OperationalError, db.InterfaceError):
        connection = context["connection"]
        # Inside a transaction, Django's rollback closes a broken connection.
        if connection.autocommit and not connection.is_usable():
            connection.close()
        raise
