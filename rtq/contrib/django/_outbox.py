"""Writing a row of the outbox, and sending it at the commit. See also rtq/_store/outbox.py."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from django.db import connections, router
from django.db.models import QuerySet

from rtq._api.client import Client
from rtq._calls import calls
from rtq._calls.calls import Call
from rtq._codec import framing
from rtq._core.errors import Error, Misconfigured
from rtq._store import outbox
from rtq.contrib.django.models import OutboxRow

_with_table: set[str] = set()


def rows_in(database: str) -> QuerySet[OutboxRow]:
    return QuerySet(OutboxRow, using=database)


def has_table(database: str) -> bool:
    if database not in _with_table:
        tables = connections[database].introspection.table_names(include_views=True)
        if OutboxRow._meta.db_table in tables:
            _with_table.add(database)
    return database in _with_table


def may_have_table(database: str) -> bool:
    is_configured = connections[database].settings_dict["ENGINE"] != "django.db.backends.dummy"
    return is_configured and router.allow_migrate_model(database, OutboxRow)


def require_table(database: str) -> None:
    if has_table(database):
        return
    fix = f"run `manage.py migrate rtq --database {database}`"
    if not may_have_table(database):
        fix = f"have your router's allow_migrate accept the app 'rtq' there, and {fix}"
    raise Misconfigured(
        f"enqueue_on_commit needs the table rtq_outbox in the database {database!r}; {fix}"
    )


def new_row(client: Client, call: Call[Any]) -> OutboxRow:
    definition = client.registry.handlers.get(call.name)
    # The row holds even a large value itself, since no sweep would find a reference here.
    payload = client.vault.keys.encrypt(call._payload)
    return OutboxRow(
        key=os.urandom(16).hex(),
        call=framing.pack(calls.to_plain(Call(call._template, payload, call.id))),
        task_id=call.id,
        handler=call.name,
        module=module_of(definition.function) if definition else "",
        debounce_key=outbox.debounce_key(client.namespace, call),
        namespace=client.namespace,
        server=str(client.address),
    )


def module_of(function: object) -> str:
    return str(getattr(function, "__module__", ""))


def write(row: OutboxRow, database: str) -> None:
    row.database = database
    row.save(using=database, force_insert=True)


def earlier_edits(database: str, row: OutboxRow) -> list[str]:
    """The keys of the rows that this one replaces, if it is debounced."""
    if not row.debounce_key:
        return []
    earlier = rows_in(database).filter(debounce_key=row.debounce_key, id__lt=row.id)
    return list(earlier.values_list("key", flat=True)[: outbox.MAX_REPLACED + 1])


def send(client: Client, row: OutboxRow, call: Call[Any]) -> str | None:
    """Returns the task's id. Returns None if the row is left to workers, or is already gone."""
    receipts = client.link.run(outbox.read_receipts([row.key]))
    if (
        row.key in receipts.task_ids
        or rows_in(row.database).filter(id=row.id, key=row.key).exists()
    ):
        return client.link.run(
            outbox.send(row.key, call, receipts, earlier_edits(row.database, row))
        )
    return None


def remove(client: Client, database: str, rows: list[OutboxRow]) -> None:
    """Delete rows that have been sent, and release their receipts."""
    keys = [row.key for row in rows]
    rows_in(database).filter(id__in=[row.id for row in rows], key__in=keys).delete()
    with suppress(Error):  # A receipt that is not released does no harm, and expires in the end.
        client.link.run(outbox.release(keys))
