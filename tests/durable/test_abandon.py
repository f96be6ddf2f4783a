"""Nothing runs because a task was abandoned."""

import pytest

import rtq


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(app, refunds):
    @app.task
    def refund(what="failure"):
        refunds.append(what)

    return refund


@pytest.fixture
def pay(app, refund):
    @app.task(on_failure=refund)
    def pay():
        ctx = rtq.current()
        for what in "flight", "hotel":
            ctx.step(what, str, what, undo=refund)
        if ctx.receive("paid") == "no":
            raise rtq.Fatal("declined")

    return pay


def are_abandoned(app, *ids):
    infos = [app.get(id).info() for id in ids]
    return all(each.abandoned and each.finished_at and not each.undos_left for each in infos)


@pytest.mark.parametrize("on_parent_failure", ["fail", "run"])
def test_its_dependants_go_with_it(app, sandbox, pay, refunds, on_parent_failure):
    task = pay.using(id="a").enqueue()
    sandbox.drain()
    follower = pay.using(on_parent_failure=on_parent_failure)
    follower.using(id="b", after=["a"]).enqueue()
    follower.using(id="c", after=["b"]).enqueue()
    assert task.cancel(abandon=True)
    follower.using(id="late", after=["c"]).enqueue()
    sandbox.drain()
    assert are_abandoned(app, "a", "b", "c", "late")
    assert refunds == []


@pytest.mark.parametrize("waits", ["already", "later"])
@pytest.mark.parametrize("named", ["order", "first"])
def test_a_spawner_never_sees_it_as_a_failure(app, sandbox, pay, refund, refunds, waits, named):
    @app.task(on_failure=refund)
    def order():
        ctx = rtq.current()
        ctx.step("book", str, "book", undo=refund)
        first, _ = (ctx.spawn(pay.using(id=id).prepare()) for id in ("first", "second"))
        ctx.receive("go")
        try:
            first.result()
        except rtq.TaskCancelled:
            refunds.append("caught")

    task = order.using(id="order").enqueue()
    if waits == "already":
        task.send("go")
    sandbox.drain()
    app.get(named).cancel(abandon=True)
    if not task.info().finished_at:
        assert (waits, named) == ("later", "first")
        task.send("go")
    sandbox.drain()
    assert are_abandoned(app, "order", "first", "second")
    assert refunds == []


def test_no_retry_is_accepted(app, sandbox, pay):
    @app.task
    def order():
        rtq.current().spawn(pay.prepare()).result()

    task = order.enqueue()
    sandbox.drain()
    task.cancel(abandon=True)
    for retry in task.retry, app.get_run(task.id).retry:
        with pytest.raises(rtq.InvalidState, match="abandoned"):
            retry()
    assert {each.state for each in app.list()} == {"cancelled"}


def test_a_failed_task_loses_the_refunds_that_have_not_run(app, sandbox, refund, refunds):
    @app.task(on_failure=refund)
    def trip():
        for what in "flight", "hotel":
            rtq.current().step(what, str, what, undo=refund)
        raise rtq.Fatal("no visa")

    task = trip.enqueue()
    app.pause(handler=refund.name)
    sandbox.drain()
    assert len(list(app.list(name=refund.name))) == 2
    assert task.cancel(abandon=True)
    app.resume(handler=refund.name)
    sandbox.drain()
    assert are_abandoned(app, *(each.id for each in app.list()))
    assert (refunds, task.info().state) == ([], "failed")


def test_abandoning_an_undo_drops_the_rest(app, sandbox, pay, refunds):
    task = pay.enqueue()
    sandbox.drain()
    task.cancel()
    app.get(task.info().undoing).cancel(abandon=True)
    sandbox.drain()
    assert (refunds, task.info().undoing, task.info().undos_left) == ([], None, 0)


def test_the_undo_of_a_step_in_flight_is_dropped(app, sandbox, refund, refunds):
    @app.task
    def trip():
        ctx = rtq.current()
        ctx.step("book", lambda: app.get(ctx.id).cancel(abandon=True), undo=refund)

    task = trip.enqueue()
    sandbox.drain()
    assert (refunds, task.info().state, len(task.steps())) == ([], "cancelled", 1)


def test_the_next_task_of_a_debounced_key_still_runs(app, sandbox, pay):
    debounced = pay.using(unique="cart", debounce="1ms")
    first = debounced.enqueue()
    sandbox.drain()
    second = debounced.enqueue()
    first.cancel(abandon=True)
    second.send("paid")
    sandbox.drain()
    assert second.info().state == "completed"
