"""No wait may end at a date that cannot be read back."""

from datetime import UTC, datetime, timedelta

import pytest

import rtq
from rtq._core import units
from rtq._http_errors.retry_after import MAX_RETRY_AFTER_MS

WAITS = {
    "receive": lambda ctx, other, length: ctx.receive("go", timeout=length),
    "ask": lambda ctx, other, length: ctx.ask("Go?", timeout=length),
    "sleep": lambda ctx, other, length: ctx.sleep(length),
    "result": lambda ctx, other, length: ctx.spawn(other).result(length),
    "wait_for": lambda ctx, other, length: ctx.wait_for([ctx.spawn(other)], timeout=length),
}


def waiting_for(app, wait, length):
    other = app.task(name="other", approval=True)(lambda: None)

    @app.task(max_failures=1)
    def job():
        WAITS[wait](rtq.current(), other.prepare(), length)

    return job.enqueue()


@pytest.mark.parametrize(
    ("wait", "length"), [*zip(WAITS, [timedelta.max, 10**20, 1e300, "999999w", 4e11], strict=True)]
)
def test_a_wait_that_is_too_long_is_refused(app, sandbox, wait, length):
    task = waiting_for(app, wait, length)
    sandbox.drain()
    assert "must be at most 1,000 years" in task.info().error


def test_a_wait_of_a_century_is_fine(app, sandbox):
    task = waiting_for(app, "receive", timedelta(days=36_500))
    sandbox.drain()
    assert task.info().waiting_on[0].until > datetime(2120, 1, 1, tzinfo=UTC)


def test_a_wait_that_was_stored_with_no_limit_reads_well(app, sandbox, monkeypatch):
    with monkeypatch.context() as as_1_1:
        as_1_1.setattr(units, "_MAX_WAIT_MS", float("inf"))
        task = waiting_for(app, "receive", timedelta.max)
        sandbox.drain()
    assert task.info().waiting_on[0].until == datetime(9999, 1, 1, tzinfo=UTC)
    assert [each.id for each in app.list()] == [task.id]
    assert units.from_ms(-(2**63)) == datetime(2, 1, 1, tzinfo=UTC)


def test_a_duration_that_is_not_stored_may_have_any_length(app, sandbox):
    task = app.task(name="job")(lambda: 1).enqueue()
    sandbox.drain()
    assert task.result(timedelta.max) == task.result(10**400) == 1
    assert rtq.Outage("llm", timedelta.max)._retry_after_ms == MAX_RETRY_AFTER_MS
