"""Django's own tests, for a process that is set up as the example's project."""

import pytest
from django.db import transaction
from django.test import TestCase, TransactionTestCase
from project.queue import app
from shop.models import Order
from shop.tasks import write_receipt

import rtq
from rtq.contrib.django import enqueue_on_commit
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


class WithRedisAway(TransactionTestCase):
    def test_the_error_says_that_the_commit_stands(self):
        with pytest.raises(rtq.Unavailable, match=r"transaction is committed.*\(echo\)"):
            order_with(echo, 1)
        assert Order.objects.exists()


@transaction.atomic
def order_with(*call):
    Order.objects.create(item="tea")
    enqueue_on_commit(*call)
