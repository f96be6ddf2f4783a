"""A worker's chore: sending the rows of the outbox that their writers did not."""

from __future__ import annotations

import math
import time
from datetime import datetime, timedelta
from typing import Any

from django import db
from django.db.models import Count, Q, QuerySet
from django.db.models.functions import Now

from rtq._api.client import Client
from rtq._calls import calls
from rtq._calls.calls import Call
from rtq._codec import framing
from rtq._connections.ops import SLICE
from rtq._core.errors import Misconfigured, RedisFull, Unavailable
from rtq._core.text import describe, plural, storable
from rtq._store import outbox
from rtq._wording.logs import log
from rtq.contrib.django import _connections, _outbox
from rtq.contrib.django.models import OutboxRow

# Leave a new row to its writer, whose earlier on-commit callbacks the task may rely on.
_LEFT_TO_WRITER = timedelta(seconds=10)
_MIN_RETRY, _MAX_RETRY = timedelta(seconds=10), timedelta(minutes=10)
_UNCLAIMED_AFTER = timedelta(minutes=10)
_BUSY_SECONDS = 2.0
# These errors are not about one row, so they stop the whole pass.
_OUTAGES = (Unavailable, RedisFull, Misconfigured)


class UnsentRows:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._warned_at: dict[str, float] = {}

    def __call__(self) -> bool:
        """Returns whether more rows are due. Raises if Redis or a database has failed."""
        problems, has_more = [], False
        with _connections.tidied():
            for database in filter(_outbox.may_have_table, db.connections):
                try:
                    has_more |= _outbox.has_table(database) and self._send_from(database)
                except (db.Error, *_OUTAGES) as error:
                    problems.append(f"in the database {database!r}: {describe(error)}")
        if problems and not has_more:
            raise Unavailable(f"cannot send the rows of rtq_outbox {'; '.join(problems)}")
        return has_more

    def _send_from(self, database: str) -> bool:
        others = [alias for alias in db.connections if alias != database]
        rows = _outbox.rows_in(database).exclude(database__in=others)
        due = rows.filter(
            self._is_ours(),
            Q(retry_at=None) | Q(retry_at__lte=Now()),
            written_at__lte=Now() - _LEFT_TO_WRITER,
        ).order_by("id")  # A parent is written before its children.
        self._warn_of_unclaimed(database, rows)
        deadline = time.monotonic() + _BUSY_SECONDS
        while keys := dict(due.values_list("id", "key")[:SLICE]):
            if time.monotonic() > deadline:
                return True
            self._send_slice(database, due.filter(id__in=keys), list(keys.values()))
        return False

    def _is_ours(self) -> Q:
        """Two apps may use one namespace on different servers. The address alone cannot tell them
        apart, because it may have changed, or be spelled differently in another container."""
        handlers = self._client.registry.handlers
        by_module: dict[str, list[str]] = {}
        for name, definition in handlers.items():
            by_module.setdefault(_outbox.module_of(definition.function), []).append(name)
        is_ours = Q(server=str(self._client.address))
        for module, names in by_module.items():
            is_ours |= Q(module=module, handler__in=names)
        return Q(namespace=self._client.namespace) & is_ours

    def _send_slice(self, database: str, rows: QuerySet[OutboxRow], keys: list[str]) -> None:
        link, sent = self._client.link, []
        receipts = link.run(outbox.read_receipts(keys))
        for row in rows.annotate(now=Now()):
            now: datetime = vars(row)["now"]  # By the database's clock, as `written_at` is.
            age = now - row.written_at
            try:
                call = calls.from_plain(framing.unpack(bytes(row.call)))
                call = _as_of(receipts.read_at - age // timedelta(milliseconds=1), call)
                earlier = _outbox.earlier_edits(database, row)
                if link.run(outbox.send(row.key, call, receipts, earlier)):
                    sent.append(row)
            except _OUTAGES:
                raise
            except Exception as error:
                _set_aside(database, row, now + min(max(age, _MIN_RETRY), _MAX_RETRY), error)
        _outbox.remove(self._client, database, sent)

    def _warn_of_unclaimed(self, database: str, rows: QuerySet[OutboxRow]) -> None:
        now = time.monotonic()
        if now - self._warned_at.get(database, -math.inf) < _UNCLAIMED_AFTER.total_seconds():
            return
        old = rows.filter(retry_at=None, written_at__lte=Now() - _UNCLAIMED_AFTER)
        groups = old.exclude(self._is_ours()).values_list("namespace", "server")
        for namespace, server, count in groups.annotate(Count("id")):
            self._warned_at[database] = now
            log.warning(
                "rtq_outbox in the database %r has %s for the namespace %s at %s, which no worker "
                "has sent; start a worker there, or update their columns namespace and server",
                *(database, plural(count, "row"), namespace, server),
            )


def _as_of(written_at: int, call: Call[Any]) -> Call[Any]:
    """`delay` and `expires` count from when the row was written, however late it is sent."""
    options, changes = call._template.options, dict[str, int | None]()
    if delay_ms := options.get("delay_ms"):
        not_before = max(written_at + delay_ms, options.get("not_before") or 0)
        changes |= {"delay_ms": None, "not_before": not_before}
    if expires_ms := options.get("expires_ms"):
        changes |= {"expires_ms": None, "expires_at": written_at + expires_ms}
    return Call(call._template.replacing(changes), call._payload, call.id)


def _set_aside(database: str, row: OutboxRow, until: datetime, error: Exception) -> None:
    words = storable(describe(error)).replace("\0", "")  # PostgreSQL's text cannot hold a NUL.
    if _outbox.rows_in(database).filter(id=row.id).update(error=words, retry_at=until):
        log.error(
            "cannot enqueue %s: %s. It stays as row %d of rtq_outbox in the database %r, and will "
            "be tried again; delete the row to give up",
            *(row, words, row.id, database),
        )
