"""A task that is made again gives its steps the same idempotency keys, and no other step has them.

The bank is outside Redis, so it remembers the payments that Redis loses.
"""

import asyncio
from contextlib import contextmanager

import pytest

import rtq
import rtq.testing
from rtq._connections.ops import RawCommand
from rtq._store import actions
from tests.support.audit import ask, keys


class Bank:
    def __init__(self):
        self.requests = []

    def pay(self):
        self.requests.append(rtq.current().idempotency_key)

    @property
    def counts(self):
        """The requests, and the payments that are taken for them."""
        return len(self.requests), len(set(self.requests))


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def pay(app, bank):
    @app.task
    def pay(cents=10):
        rtq.current().step("pay", bank.pay)  # Its own arguments do not tell it from another.

    return pay


@pytest.fixture
def restored(sandbox):
    """Redis loses what is written inside this block."""
    link = sandbox._link

    def dump(name):
        return (yield RawCommand(("DUMP", name)))

    @contextmanager
    def restored():
        names = [link.prefix + name for name in keys(link)]
        backup = {name: (ask(link, "PTTL", name), link.run(dump(name))) for name in names}
        yield
        ask(link, "DEL", *(link.prefix + name for name in keys(link)))
        for name, (ttl, value) in backup.items():
            ask(link, "RESTORE", name, max(ttl, 0), value)
        sandbox.advance("1m")

    return restored


def spawn(call):
    rtq.current().spawn(call).result()


def follow_up(call):
    rtq.current().then(call)


@pytest.fixture(params=["spawn", "then", "enqueue", "aenqueue", "in_step", "by_name"])
def make(request, app):
    """One way in which a handler makes a task."""

    def enqueue(call):
        app.enqueue_many([call])

    def by_name(call):
        return app.handler(call.name).using(id=call._template.options.get("id")).prepare()

    return {
        "spawn": spawn,
        "then": follow_up,
        "enqueue": enqueue,
        "aenqueue": lambda call: asyncio.run(app.aenqueue_many([call])),
        "in_step": lambda call: rtq.current().step("make", enqueue, call, key="k"),
        "by_name": lambda call: follow_up(by_name(call)),
    }[request.param]


def test_tasks_that_are_made_again_pay_once_each(app, sandbox, restored, bank, pay, make):
    @app.task
    def invoice():
        make(pay.prepare())
        make(pay.prepare())

    @app.task
    def order():
        make(invoice.prepare())
        make(invoice.prepare())

    order.enqueue()
    with restored():
        sandbox.drain()
    sandbox.drain()
    assert bank.counts == (8, 4)


def test_a_later_task_with_the_same_id_pays_anew(app, sandbox, bank, pay, make):
    order = app.task(name="order")(lambda: make(pay.using(id="payment").prepare()))
    for _ in range(2):
        order.using(id="order").enqueue()
        sandbox.drain()
        sandbox._link.run(actions.purge(["order", "payment"]))
    assert bank.counts == (2, 2)


@pytest.mark.parametrize("how", ["spawn", "keyed", "then", "enqueue"])
@pytest.mark.parametrize("differs", ["cents", "id", "tenant", "headers"])
def test_other_work_pays_anew(app, sandbox, restored, bank, pay, how, differs):
    @app.task
    def order():
        ctx, paid = rtq.current(), len(bank.requests)
        options = {"cents": {}, "headers": {"headers": {"trace": f"t{paid}"}}}
        handler = pay.using(**options.get(differs, {differs: f"n{paid}"}))
        call = handler.prepare(paid if differs == "cents" else 10)
        if how in ("spawn", "keyed"):
            ctx.spawn(call, key="k" if how == "keyed" else None)
            ctx.receive("never")
        else:
            ctx.then(call) if how == "then" else app.enqueue_many([call])

    order.enqueue()
    with restored():
        sandbox.drain(check_replay=False)
    sandbox.drain(check_replay=False)
    assert bank.counts == (2, 1 if differs == "headers" else 2)


@pytest.mark.parametrize("how", ["spawn", "enqueue"])
def test_a_retry_from_a_step_pays_anew(app, sandbox, bank, pay, how):
    @app.task
    def order():
        rtq.current().step("quote", int)
        spawn(pay.prepare()) if how == "spawn" else pay.enqueue()
        raise rtq.Fatal("wrong quote")

    task = order.enqueue()
    sandbox.drain()
    task.retry(from_step="quote")
    sandbox.drain()
    assert bank.counts == (2, 2)


@pytest.mark.parametrize("in_step", [False, True])
def test_an_enqueue_that_a_failure_repeats_pays_once(app, sandbox, bank, pay, calls, in_step):
    def flaky():
        pay.enqueue()
        assert calls(len(calls)) == 2

    @app.task(backoff=0)
    def order():
        rtq.current().step("flaky", flaky, max_failures=3, backoff=0) if in_step else flaky()

    order.enqueue()
    sandbox.drain(skip_waits=True, check_replay=False)
    assert bank.counts == (3, 1)


def test_enqueues_after_a_wait_or_a_checkpoint_are_new(app, sandbox, bank, pay):
    @app.task
    def waits():
        for _ in range(3):
            pay.enqueue()
            rtq.current().sleep("1d")

    @app.task
    def resumes():
        ctx = rtq.current()
        pay.enqueue()
        ctx.checkpoint(month := (ctx.handoff.checkpoint or 0) + 1)
        if month < 3:
            raise rtq.Defer("1d")

    waits.enqueue(), resumes.enqueue()
    sandbox.drain(skip_waits=True)
    assert bank.counts == (6, 6)


def test_each_round_of_a_defer_loop_pays_also_after_a_retry(app, sandbox, bank, pay):
    @app.task(max_deferrals=2)
    def subscription():
        pay.enqueue()
        raise rtq.Defer("1d")

    task = subscription.enqueue()
    sandbox.drain(skip_waits=True)
    task.retry()
    sandbox.drain(skip_waits=True)
    assert bank.counts == (6, 6)


def test_a_debounced_task_pays_for_the_call_whose_arguments_it_has(app, sandbox, bank, pay):
    debounced = pay.using(unique="cart", debounce="1m")

    @app.task(backoff="1h")
    def order():
        debounced.enqueue(10)
        assert rtq.current().attempt == 2

    order.enqueue()
    sandbox.drain()
    debounced.enqueue(20)
    sandbox.drain(skip_waits=True)
    assert bank.counts == (2, 2)


def test_undos_and_on_failure_pay_once_for_each_failure(app, sandbox, restored, bank, pay):
    @app.task(on_failure=pay)
    def order():
        for _ in range(2):
            rtq.current().step("book", int, undo=pay)
        raise rtq.Fatal("sold out")

    task = order.enqueue()
    with restored():
        sandbox.drain()
    pay.enqueue().cancel()  # So that the second time, the tasks have other ids.
    sandbox.drain()
    assert bank.counts == (6, 3)
    task.retry(from_step="book")
    sandbox.drain()
    assert bank.counts == (9, 6)


def test_an_undo_of_another_result_pays_anew(app, sandbox, restored, bank, pay):
    @app.task
    def order():
        rtq.current().step("book", lambda: len(bank.requests), undo=pay)
        raise rtq.Fatal("sold out")

    order.enqueue()
    with restored():
        sandbox.drain()
    sandbox.drain()
    assert bank.counts == (2, 2)


def test_a_tick_that_fires_again_pays_once(app, sandbox, restored, bank, pay):
    def put():
        for name in "rent", "fees":
            app.schedules.put(name, pay.prepare(), every="1000d")

    put()
    with restored():
        sandbox.advance("1000d")
        sandbox.drain()
    put()
    sandbox.advance("1000d")
    sandbox.drain()
    assert bank.counts == (4, 2)
    sandbox.advance("1000d")
    sandbox.drain()
    assert bank.counts == (6, 4)


@pytest.mark.slow
def test_the_same_schedule_on_another_server_pays_anew(app, bank, pay):
    for seconds in 1, 2:
        with rtq.testing.Sandbox(app) as sandbox:
            sandbox.advance(f"{seconds}s")
            app.schedules.put("rent", pay.prepare(), every="1000d")
            sandbox.advance("1000d")
            sandbox.drain()
    assert bank.counts == (2, 2)


@pytest.mark.slow
def test_the_same_seed_in_another_namespace_pays_anew(bank):
    for namespace in "eu", "us":
        app = rtq.App(namespace=namespace)
        pay = app.task(name="pay")(lambda: rtq.current().step("pay", bank.pay))
        with rtq.testing.Sandbox(app) as sandbox:
            link = sandbox._link
            pay.using(id="one").enqueue()
            ask(link, "HSET", f"{link.prefix}task:one", "key_seed", "0" * 24)
            sandbox.drain()
    assert bank.counts == (2, 2)


def test_a_plain_task_stores_nothing_for_this(sandbox, pay):
    task, link = pay.enqueue(), sandbox._link
    sandbox.drain()
    assert not ask(link, "HEXISTS", f"{link.prefix}task:{task.id}", "key_seed")
