"""A person gives a step with `once` the result that it never stored."""

from contextlib import suppress
from dataclasses import dataclass

import pytest

import rtq


@dataclass
class Receipt:
    id: str


@pytest.fixture
def pay(calls):
    def pay(error=None) -> Receipt:
        rtq.current().checkpoint(calls("paid"))  # `lose_worker` can kill it here.
        if error:
            raise TimeoutError
        return Receipt("own")

    return pay


def in_doubt(sandbox, handler):
    task = handler.using(backoff=0).enqueue()
    sandbox.lose_worker(after_checkpoints=1)
    sandbox.drain()
    assert task.info().state == "failed"
    return task


@pytest.mark.parametrize("max_failures", [1, 3])
def test_the_task_goes_on_from_the_result_and_pays_nothing(app, sandbox, pay, calls, max_failures):
    @app.task(max_failures=max_failures)
    def checkout():
        receipt = rtq.current().step("pay", pay, once=True, cost=5)
        rtq.current().sleep("1h")  # So that a replay reads the result too.
        return receipt.id

    task = in_doubt(sandbox, checkout)
    task.resolve("pay", {"id": "ch_1"})
    sandbox.drain(skip_waits=True)
    assert (task.result(0), calls, task.info().spent) == ("ch_1", ["paid"], 5)
    assert not task.steps()[0].in_doubt


def test_a_step_that_raised_may_have_paid_too(app, sandbox, pay, calls):
    task = app.task(name="checkout")(
        lambda: rtq.current().step("pay", pay, "timeout", once=True, max_failures=3).id
    ).enqueue()
    sandbox.drain()
    task.resolve(1, {"id": "ch_1"})
    sandbox.drain()
    assert (task.result(0), calls) == ("ch_1", ["paid"])


def test_steps_inside_it_and_around_it_do_not_hold_the_task(app, sandbox, pay, calls):
    def charge():
        rtq.current().step("quote", int)
        return pay().id

    @app.task
    def checkout():
        ctx = rtq.current()
        return ctx.step("order", lambda: ctx.step("charge", charge, once=True))

    task = in_doubt(sandbox, checkout)
    task.resolve("charge", "ch_1")
    sandbox.drain()
    assert (task.result(0), calls) == ("ch_1", ["paid"])


def test_its_undo_is_owed(app, sandbox, pay, calls):
    @app.task
    def refund(receipt: Receipt):
        calls(receipt.id)

    @app.task
    def checkout():
        rtq.current().step("pay", pay, once=True, undo=refund)
        raise rtq.Fatal("sold out")

    in_doubt(sandbox, checkout).resolve("pay", {"id": "ch_1"})
    sandbox.drain()
    assert calls == ["paid", "ch_1"]


def test_a_result_of_the_wrong_type_can_be_corrected(app, sandbox, pay, calls):
    task = in_doubt(
        sandbox, app.task(name="checkout")(lambda: rtq.current().step("pay", pay, once=True).id)
    )
    task.resolve("pay", "ch_1")
    sandbox.drain()
    assert ("does not fit" in task.info().error, task.steps()[0].in_doubt) == (True, True)
    task.resolve("pay", {"id": "ch_1"})
    sandbox.drain()
    assert (task.result(0), calls) == ("ch_1", ["paid"])


def test_it_is_refused_once_the_handler_has_answered_the_doubt(app, sandbox, pay):
    @app.task
    def checkout():
        ctx = rtq.current()
        ctx.step("quote", int)
        with suppress(rtq.StepInDoubt):
            ctx.step("pay", pay, once=True)
        ctx.step("invoice instead", int)
        raise rtq.Fatal("no stamps")

    task = in_doubt(sandbox, checkout)
    with pytest.raises(rtq.InvalidState, match="went on to other steps"):
        task.resolve("pay", {"id": "ch_1"})
    with pytest.raises(rtq.InvalidInput, match="no step 'quote' that has once=True and no result"):
        task.resolve("quote", 1)
    assert task.info().state == "failed"


@pytest.mark.parametrize(("function", "options"), [("called", {}), (int, {"model": "b"})])
def test_a_step_that_is_written_wrongly_fails_its_task_at_once(app, sandbox, function, options):
    task = app.task(name="job")(lambda: rtq.current().step("m", function, **options)).enqueue()
    assert (sandbox.drain(skip_waits=True), task.info().reason) == (1, "fatal")
