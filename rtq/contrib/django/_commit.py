"""Enqueueing once the database has what the task will read."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, ParamSpec, TypeVar, overload

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from rtq._api.handler import Handler
from rtq._api.task import Task
from rtq._core import units
from rtq.contrib.django._sandbox import is_a_tests

P = ParamSpec("P")
R = TypeVar("R")


@overload
def enqueue_on_commit(
    handler: Handler[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
) -> Task[R]: ...
@overload
def enqueue_on_commit(handler: Handler[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Task[R]: ...
def enqueue_on_commit(handler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Task[Any]:
    """Enqueue once each database that is in a transaction has committed, or at once if none is.

    The arguments are checked and copied now. After a rollback, the task never exists. An error
    from Redis, such as `Unavailable`, is raised where the transaction ends, which stays committed.
    """
    if not isinstance(handler, Handler):
        rule = "a handler made by @app.task, followed by its arguments"
        raise units.refuse("what enqueue_on_commit takes", rule, type(handler))
    call, client = handler.prepare(*args, **kwargs), handler._client
    task: Task[Any] = Task(client, call.id)

    waiting = _databases_in_a_transaction() or {DEFAULT_DB_ALIAS}

    def on_commit(database: str) -> None:
        waiting.discard(database)
        if waiting:
            return
        try:
            (task._id,) = client.link.run(client.enqueue([call]))  # `unique` may give another id.
        except Exception as error:
            error.add_note(
                f"The transaction is committed, but its task {call.id} ({call.name}) "
                "may not be enqueued."
            )
            raise

    for database in list(waiting):
        transaction.on_commit(partial(on_commit, database), database)
    return task


def _databases_in_a_transaction() -> set[str]:
    """Not counting a `TestCase`'s, or a test would have to run the callbacks of every database."""
    used = connections.all(initialized_only=True)
    return {each.alias for each in used if not all(map(is_a_tests, each.atomic_blocks))}
