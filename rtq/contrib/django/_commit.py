"""Enqueueing once the database has what the task will read."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, ParamSpec, TypeVar, overload
from weakref import WeakKeyDictionary

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connections, transaction

from rtq._api.client import Client
from rtq._api.handler import Handler
from rtq._api.outgoing import CountedEnqueue
from rtq._api.task import Task
from rtq._calls.calls import Call
from rtq._core import units
from rtq._core.errors import Misconfigured, Unavailable
from rtq._core.text import describe
from rtq._wording.logs import log
from rtq.contrib.django._install import APP_NAME, is_installed
from rtq.contrib.django._sandbox import is_from_test_case

P = ParamSpec("P")
R = TypeVar("R")

_LEFT = "%s stays in rtq_outbox for a worker to send: %s"
_unavailable_at = WeakKeyDictionary[Client, float]()


@overload
def enqueue_on_commit(
    handler: Handler[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
) -> Task[R]: ...
@overload
def enqueue_on_commit(handler: Handler[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Task[R]: ...
def enqueue_on_commit(handler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Task[Any]:
    """Enqueue once each database that is in a transaction has committed, or at once if none is.

    The task is written to the table `rtq_outbox` in the transaction. If this process cannot send it
    after the commit, a worker does, and nothing is raised. After a rollback, it never exists.

    The arguments are checked and copied now, and `on_enqueue` hooks are called now. Raises
    `Misconfigured` if the project lacks the table.
    """
    if not isinstance(handler, Handler):
        rule = "a handler made by @app.task, followed by its arguments"
        raise units.refuse("what enqueue_on_commit takes", rule, type(handler))
    call, client = handler.prepare(*args, **kwargs), handler._client
    if not apps.is_installed(APP_NAME):
        raise Misconfigured(
            f'enqueue_on_commit keeps its tasks in a table; add "{APP_NAME}" to INSTALLED_APPS, '
            "and run `manage.py migrate`"
        )
    if not is_installed(client):
        raise Misconfigured(
            "enqueue_on_commit relies on the app's workers to send what this process cannot; "
            "call rtq.contrib.django.install(app) where the app is made"
        )
    return _Pending(client, call).begin()


class _Pending:
    """A task that waits for its transactions to commit."""

    def __init__(self, client: Client, call: Call[Any]) -> None:
        # Models cannot be imported while Django loads its apps, and this package is one of those.
        from rtq.contrib.django import _outbox

        self._outbox = _outbox
        self._client = client
        self._task: Task[Any] = Task(client, call.id)
        self._enqueue = CountedEnqueue(client, call)
        self._began_at = time.monotonic()
        self._row: Any = None
        self._waiting = {
            database: partial(self._on_commit, database)
            for database in _databases_in_a_transaction() or [DEFAULT_DB_ALIAS]
        }

    def begin(self) -> Task[Any]:
        for database in self._waiting:
            self._outbox.require_table(database)
        if not self._enqueue.may_be_a_repeat:
            self._prepare_row()
            self._write_if_one_is_left()
        for database, callback in list(self._waiting.items()):
            transaction.on_commit(callback, database)
        return self._task

    def _prepare_row(self) -> None:
        with self._enqueue.sending() as (self._call,):
            self._row = self._outbox.new_row(self._client, self._call)

    def _write_if_one_is_left(self) -> None:
        """The row goes in the last transaction to commit, so it exists only if all have."""
        if self._row and len(self._waiting) == 1:
            self._outbox.write(self._row, *self._waiting)

    def _on_commit(self, database: str) -> None:
        if not self._waiting.pop(database, None):
            return
        if not self._waiting:
            self._finish(database)
        elif all(_can_still_run(*each) for each in self._waiting.items()):
            self._write_if_one_is_left()

    def _finish(self, database: str) -> None:
        if earlier := self._enqueue.recall():
            self._task._id = earlier
            if self._row:
                self._outbox.remove(self._client, database, [self._row])
            return
        if not self._row:
            self._prepare_row()
        if self._row.id is None:
            self._outbox.write(self._row, database)
        with self._enqueue.in_flight():
            self._try_to_send()
        self._enqueue.note(self._task.id)

    def _try_to_send(self) -> None:
        """Errors are only logged, since a worker will send the row. Raising would make Django skip
        later callbacks, and fail a request that has already committed."""
        client, row = self._client, self._row
        # If Redis has just failed, do not make each task of the transaction wait for a timeout.
        if _unavailable_at.get(client, -math.inf) > self._began_at:
            log.warning(_LEFT, row, "Redis was unavailable a moment ago")
            return
        try:
            if id := self._outbox.send(client, row, self._enqueue.with_parents(self._call)):
                self._task._id = id  # `unique` may give another id.
                self._outbox.remove(client, row.database, [row])
        except Exception as error:
            if isinstance(error, Unavailable):
                _unavailable_at[client] = time.monotonic()
            log.warning(_LEFT, row, describe(error))


def _databases_in_a_transaction() -> set[str]:
    """A `TestCase`'s own transactions are ignored, since it opens one on every database."""
    used = connections.all(initialized_only=True)
    return {each.alias for each in used if not all(map(is_from_test_case, each.atomic_blocks))}


def _can_still_run(database: str, callback: object) -> bool:
    """Django drops a callback when its transaction or savepoint is rolled back."""
    connection = connections[database]
    is_kept = any(each[1] is callback for each in connection.run_on_commit)
    return is_kept and not connection.needs_rollback
