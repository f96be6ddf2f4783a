"""Database connections in the sandbox. Django's `TestCase` keeps a test's rows in a transaction,
which only the test's own connection can see, and each thread has a connection of its own."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from weakref import WeakSet

from asgiref.sync import sync_to_async
from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

_of_all_threads = WeakSet[BaseDatabaseWrapper]()


@receiver(connection_created)
def _remember(connection: BaseDatabaseWrapper, **_: object) -> None:
    _of_all_threads.add(connection)


def is_from_test_case(block: object) -> bool:
    """Is this one of the `atomic` blocks that a `TestCase` puts around a test?"""
    return getattr(block, "_from_testcase", False)


@contextmanager
def with_the_tests_connections() -> Iterator[None]:
    with ExitStack() as stack:
        for lent in list(_of_all_threads):
            if any(map(is_from_test_case, lent.atomic_blocks)):
                stack.callback(db.connections.__setitem__, lent.alias, db.connections[lent.alias])
                db.connections[lent.alias] = lent
                lent.inc_thread_sharing()
                stack.callback(lent.dec_thread_sharing)
        # A connection left open in this thread would keep the test database from being dropped.
        stack.callback(_close_all_but, _open_here())
        yield


@asynccontextmanager
async def awith_the_tests_connections() -> AsyncIterator[None]:
    """Lend the test's connections to the thread in which the async ORM makes its queries."""
    stack = ExitStack()
    await sync_to_async(lambda: stack.enter_context(with_the_tests_connections()))()
    try:
        yield
    finally:
        await sync_to_async(stack.close)()


def _open_here() -> set[BaseDatabaseWrapper]:
    return {each for each in db.connections.all(initialized_only=True) if each.connection}


def _close_all_but(kept: set[BaseDatabaseWrapper]) -> None:
    for connection in _open_here() - kept:
        connection.close()
