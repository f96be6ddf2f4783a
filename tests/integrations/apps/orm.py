"""Handlers that use Django's connections in each way that there is."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection, transaction

import rtq
from rtq.contrib.django import install

DATABASE = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": os.environ["PGDATABASE"],
    "CONN_MAX_AGE": int(os.environ.get("CONN_MAX_AGE", 0)),
}
settings.configure(DATABASES={"default": DATABASE})

app = rtq.App()
pool = ThreadPoolExecutor(1)
if os.environ.get("WITHOUT_INSTALL"):
    django.setup()
else:
    install(app)
    install(app)


def session_id(sql="select pg_backend_pid()"):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


@app.task
def plain():
    return session_id()


@app.task
async def in_asgiref():
    return await sync_to_async(session_id)()


@app.task
async def in_a_pool():
    return await asyncio.get_running_loop().run_in_executor(pool, session_id)


@app.task
def slow_at_first():
    return session_id(f"select 1 from pg_sleep({100 * (rtq.current().attempt == 1)})")


@app.task
async def aslow_at_first():
    return await sync_to_async(slow_at_first)()


@app.task
async def be_cancelled_behind_a_query():
    query = asyncio.ensure_future(sync_to_async(slow_at_first)())
    await asyncio.sleep(0)  # So that it is in its thread.
    query.cancel()
    loop = asyncio.get_running_loop()
    loop.call_soon(asyncio.current_task().cancel)
    loop.call_later(0.1, Path(os.environ["LEDGER"]).write_text, "the-loop-runs")
    raise asyncio.CancelledError


@app.task
def leave_a_transaction_open():
    transaction.atomic().__enter__()
    connection.cursor().execute("create table half_done ()")
