"""Django's own tests, for a process that is set up as the example's project."""

from contextlib import contextmanager, suppress
from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.management import call_command
from django.db import transaction
from django.db.models import F
from django.test import TestCase, TransactionTestCase
from project.queue import app
from shop.models import Order
from shop.tasks import write_receipt

import rtq
from rtq.contrib.django import _leftovers, _outbox, enqueue_on_commit
from rtq.contrib.django.models import OutboxRow
from rtq.testing import Sandbox


@app.task
def echo(value):
    return value


@app.task
def count():
    return Order.objects.count()


@app.task
async def acount():
    return await Order.objects.acount()


class SeenByEveryKindOfHandler:
    """A connection that any left open would also keep Django from dropping its test database."""

    def test_with_drain(self):
        Order.objects.create(item="tea")
        tasks = [count.enqueue(), acount.enqueue()]
        self.sandbox.drain()
        assert [task.result(0) for task in tasks] == [1, 1]

    async def test_with_adrain(self):
        await Order.objects.acreate(item="tea")
        tasks = [await count.aenqueue(), await acount.aenqueue()]
        await self.sandbox.adrain()
        assert [task.result(0) for task in tasks] == [1, 1]


class InATestsTransaction(SeenByEveryKindOfHandler, TestCase):
    databases = "__all__"

    def setUp(self):
        self.sandbox = self.enterContext(Sandbox(app))

    def test_the_sandbox_leaves_the_transaction_alone(self):
        order = Order.objects.create(item="tea")
        with self.captureOnCommitCallbacks(execute=True):
            enqueue_on_commit(write_receipt, order.id)
        assert self.sandbox.drain() == 1
        assert Order.objects.get().receipt == "Thank you for buying tea."


class OnCommit(SeenByEveryKindOfHandler, TransactionTestCase):
    databases = "__all__"

    def setUp(self):
        self.sandbox = self.enterContext(Sandbox(app))

    def tearDown(self):
        assert not any(OutboxRow.objects.using(each).exists() for each in ("default", "other"))

    def test_the_task_exists_from_the_commit_with_the_arguments_as_they_were(self):
        with transaction.atomic():
            task = enqueue_on_commit(echo.using(priority=5), value := [1])
            value.append(2)
            assert list(app.list()) == []
        assert (task.info().args, task.info().priority) == ([[1]], 5)

    def test_a_rollback_drops_it_even_of_a_savepoint(self):
        with transaction.atomic():
            kept = enqueue_on_commit(echo, "kept")
            with transaction.atomic():
                enqueue_on_commit(echo, "dropped")
                transaction.set_rollback(True)
        assert [info.id for info in app.list()] == [kept.id]

    def test_it_waits_for_each_database_that_is_in_a_transaction(self):
        with transaction.atomic("other"):
            enqueue_on_commit(echo, "other")
            with transaction.atomic():
                enqueue_on_commit(echo, "both")
            assert list(app.list()) == []
        with transaction.atomic(), transaction.atomic("other"):
            enqueue_on_commit(echo, "dropped")
            transaction.set_rollback(True, "other")
        assert sorted(info.args for info in app.list()) == [["both"], ["other"]]

    def test_the_row_is_in_the_transaction_that_commits_last(self):
        with transaction.atomic("other"):
            with transaction.atomic():
                enqueue_on_commit(echo, "both")
            assert [OutboxRow.objects.using(each).count() for each in ("default", "other")] == [
                0,
                1,
            ]
            transaction.set_rollback(True, "other")
        assert list(app.list()) == []

    def test_a_savepoint_of_the_outer_database_drops_it(self):
        with transaction.atomic("other"):
            with transaction.atomic(), transaction.atomic("other"):
                enqueue_on_commit(echo, "dropped")
                transaction.set_rollback(True, "other")
            assert not OutboxRow.objects.using("other").exists()
        assert list(app.list()) == []

    def test_the_handle_of_a_duplicate_is_the_first_tasks(self):
        first = enqueue_on_commit(echo.using(unique="key"), 1)
        with transaction.atomic():
            second = enqueue_on_commit(echo.using(unique="key"), 2)
        assert second.id == first.id

    def test_bad_input_is_refused_before_the_commit(self):
        for wrong in ([echo], [echo, object()], [echo.prepare(1)]):
            with pytest.raises(rtq.InvalidInput):
                order_with(*wrong)
        assert not Order.objects.exists()


class InAHandler(TransactionTestCase):
    def setUp(self):
        self.sandbox = self.enterContext(Sandbox(app))

    def run_script(self, *script):
        del rows_in_transactions[:], ids_by_attempt[:]
        task = follow.using(tenant="acme", headers={"trace": "1"}).enqueue(script)
        self.sandbox.drain(skip_waits=True)
        task.result(0)
        assert not OutboxRow.objects.exists()
        return sorted(info.args[0] for info in app.list(name="echo"))

    def test_a_replay_writes_no_row_and_gets_the_same_task(self):
        assert self.run_script("commit", "wait", "wait") == [0]
        assert rows_in_transactions == [1, 0, 0, 0]
        (info,) = app.list(name="echo")
        assert (info.tenant, info.headers) == ("acme", {"trace": "1"})
        assert set(ids_by_attempt) == {info.id}

    def test_one_that_is_rolled_back_does_not_take_the_place_of_the_next(self):
        assert self.run_script("rollback", "commit", "wait", "commit", "wait") == [1, 3]

    def test_one_that_was_rolled_back_is_enqueued_when_a_replay_commits_it(self):
        assert self.run_script("rollback at first", "wait") == [0]

    def test_one_that_a_replay_rolls_back_does_not_hide_a_later_one(self):
        assert self.run_script("commit at first", "wait", "commit") == [0, 2]


rows_in_transactions, ids_by_attempt = [], []


@app.task
def follow(script):
    ctx = rtq.current()
    commits = {"commit", "commit at first" if ctx.attempt == 1 else "rollback at first"}
    for at, action in enumerate(script):
        if action == "wait":
            ctx.sleep("1h")
            continue
        with transaction.atomic():
            task = enqueue_on_commit(echo, at)
            rows_in_transactions.append(OutboxRow.objects.count())
            transaction.set_rollback(action not in commits)
        ids_by_attempt.append(task.id)


class Leftovers(TransactionTestCase):
    """An earlier callback that raises leaves rows, as the death of a process does."""

    databases = "__all__"
    database = "default"

    def setUp(self):
        self.sandbox = self.enterContext(Sandbox(app))
        self.rows = OutboxRow.objects.using(self.database)

    @contextmanager
    def cut_short(self, age=timedelta(minutes=1)):
        with suppress(ZeroDivisionError), transaction.atomic(self.database):
            transaction.on_commit(lambda: 1 / 0, self.database)
            yield
        self.rows.update(written_at=F("written_at") - age)

    def send(self, client=app._client):
        chore = _leftovers.UnsentRows(client)
        while chore():
            pass

    def test_a_new_row_is_left_to_its_writer(self):
        with self.cut_short(age=timedelta(0)):
            enqueue_on_commit(echo, 1)
        self.rows.update(written_at=F("written_at") + timedelta(minutes=1))  # For a slow machine.
        self.send()
        assert (self.rows.count(), list(app.list())) == (1, [])

    def test_hooks_run_once_where_the_call_is_made(self):
        seen = []
        app.on_enqueue(lambda call: seen.append(call.headers.update(user=str(len(seen)))))
        self.addCleanup(app._registry.hooks.on_enqueue.pop)
        with self.cut_short():
            task = enqueue_on_commit(echo, Decimal("1.10"))
            assert len(seen) == 1
        self.send()
        assert (task.info().headers, len(seen)) == ({"user": "0"}, 1)
        assert task.info().args == [Decimal("1.10")]

    def test_parents_go_first_even_in_a_long_chain_with_a_duplicate(self):
        holder = echo.using(unique="key").enqueue(0)
        with self.cut_short():
            chain = [enqueue_on_commit(echo.using(unique="key"), 0)]
            chain += (enqueue_on_commit(echo.using(after=chain[-1]), n) for n in range(1, 70))
        self.send()
        assert chain[1].info().parents == [holder.id]
        assert (sum(app.counts().values()), self.rows.count()) == (70, 0)

    def test_delay_and_expires_count_from_when_the_row_was_written(self):
        with self.cut_short(age=timedelta(hours=1)):
            due = enqueue_on_commit(echo.using(delay="59m"), 1)
            later = enqueue_on_commit(echo.using(delay="70m"), 2)
            stale = enqueue_on_commit(echo.using(expires="5m"), 3)
        self.send()
        assert (self.sandbox.drain(), due.result(0)) == (1, 1)
        self.sandbox.advance("11m")
        assert (self.sandbox.drain(), later.result(0)) == (1, 2)
        assert (stale.info().reason, stale.info().attempts) == ("expired", [])

    def test_a_late_row_never_undoes_a_newer_debounced_one(self):
        def edit(document, text):
            with transaction.atomic(self.database):
                return enqueue_on_commit(echo.using(unique=document, debounce="5s"), text)

        with self.cut_short():
            for document in ("finished", "waiting", "waiting", "unedited"):
                edit(document, f"old {document}")
        edit("finished", "new finished")
        self.sandbox.drain(skip_waits=True)
        edit("waiting", "new waiting")
        self.send()
        self.sandbox.drain(skip_waits=True)
        results = sorted(info.result for info in app.list())
        assert (results, self.rows.count()) == (["new finished", "new waiting", "old unedited"], 0)

    def test_a_row_that_cannot_be_sent_is_loud_and_blocks_no_other(self):
        with self.cut_short():
            orphan = enqueue_on_commit(echo.using(after="absent"), 1)
            damaged = enqueue_on_commit(echo, 2)
            enqueue_on_commit(app.handler("unknown"))
            good = enqueue_on_commit(echo, 3)
        self.rows.filter(task_id=damaged.id).update(call=b"\xc1")
        with self.assertLogs("rtq", "ERROR") as logs:
            self.send()
            self.send()
        assert len(logs.output) == 3
        assert f"cannot enqueue task {orphan.id} (echo)" in logs.output[0]
        assert "no such task" in self.rows.get(task_id=orphan.id).error
        assert [info.id for info in app.list()] == [good.id]

        echo.using(id="absent").enqueue(0)
        self.rows.filter(task_id=orphan.id).update(retry_at=F("retry_at") - timedelta(hours=1))
        self.send()
        assert (orphan.info().parents, self.rows.count()) == (["absent"], 2)

    def test_rows_of_another_namespace_or_app_are_left_and_named(self):
        with self.cut_short(age=timedelta(hours=1)):
            tasks = [enqueue_on_commit(echo, n) for n in range(4)]
        moved, by_name, other_app, other_namespace = (self.rows.filter(task_id=t.id) for t in tasks)
        moved.update(server="old:6379")
        by_name.update(module="")
        other_app.update(server="theirs:6379", module="theirs.tasks")
        other_namespace.update(namespace="staging")
        with self.assertLogs("rtq", "WARNING") as logs:
            self.send()
        assert sorted(info.args for info in app.list()) == [[0], [1]]
        assert "1 row for the namespace default at theirs:6379" in str(logs.output)
        assert "1 row for the namespace staging" in str(logs.output)

    def test_a_replicas_copy_is_ignored(self):
        with self.cut_short():
            enqueue_on_commit(echo, 1)
        self.rows.update(database="other" if self.database == "default" else "default")
        self.send()
        assert list(app.list()) == []

    def test_a_writer_that_a_worker_overtakes_gets_the_same_task(self):
        def overtake():
            self.rows.update(written_at=F("written_at") - timedelta(minutes=1))
            self.send()
            self.sandbox.drain()

        holder = echo.using(unique="key").enqueue(0)
        with transaction.atomic(self.database):
            transaction.on_commit(overtake, self.database)
            task = enqueue_on_commit(echo.using(unique="key"), 1)
        assert [task.id] == [holder.id] == [info.id for info in app.list()]

    def test_a_writer_that_wakes_after_its_task_was_erased_sends_nothing(self):
        def overtake():
            self.rows.update(written_at=F("written_at") - timedelta(minutes=1))
            self.send()
            assert self.sandbox.drain() == 1
            self.sandbox.advance("2d")

        with transaction.atomic(self.database):
            transaction.on_commit(overtake, self.database)
            enqueue_on_commit(echo, 1)
        assert list(app.list()) == []


class LeftoversInSqlite(Leftovers):
    database = "other"


class WithRedisAway(TransactionTestCase):
    def test_the_commit_raises_nothing_and_waits_for_redis_once(self):
        called = []
        with self.assertLogs("rtq", "WARNING") as logs, transaction.atomic():
            tasks = [enqueue_on_commit(echo, n) for n in range(3)]
            transaction.on_commit(lambda: called.append(True))
        assert [row.task_id for row in OutboxRow.objects.order_by("id")] == [t.id for t in tasks]
        assert ["a moment ago" in line for line in logs.output] == [False, True, True]
        assert called


class WithoutTheSetUp(TransactionTestCase):
    databases = "__all__"

    def refused(self, handler, words):
        with pytest.raises(rtq.Misconfigured, match=words):
            order_with(handler, 1)
        assert not Order.objects.exists()

    def test_a_project_that_lacks_the_app_is_told_before_it_commits(self):
        with self.modify_settings(INSTALLED_APPS={"remove": "rtq.contrib.django"}):
            self.refused(echo, 'add "rtq.contrib.django" to INSTALLED_APPS')

    def test_so_is_one_that_has_not_migrated(self):
        call_command("migrate", "rtq", "zero", verbosity=0)
        self.addCleanup(call_command, "migrate", "rtq", verbosity=0)
        _outbox._with_table.clear()
        self.refused(echo, "run `manage.py migrate rtq --database default`")
        assert not _leftovers.UnsentRows(app._client)()

    def test_so_is_an_app_whose_workers_would_not_send_its_rows(self):
        self.refused(rtq.App().handler("echo"), r"call rtq.contrib.django.install\(app\)")

    def test_the_migration_matches_the_model(self):
        call_command("makemigrations", "rtq", check=True, verbosity=0)


@transaction.atomic
def order_with(*call):
    Order.objects.create(item="tea")
    enqueue_on_commit(*call)
