"""Whatever a service sends as Retry-After, the error stays an outage."""

import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

import rtq
from rtq._http_errors.retry_after import retry_after_ms
from tests.support.waiting import outcomes

NOW = datetime(2026, 10, 21, 7, 26, 30, tzinfo=UTC)
THEN = NOW + timedelta(seconds=90)
FAR_OFF = "Fri, 01 Jan 2200 00:00:00 GMT"


@pytest.fixture
def _stopped_clock(monkeypatch):
    monkeypatch.setattr(time, "time", NOW.timestamp)


@pytest.mark.usefixtures("_stopped_clock")
@pytest.mark.parametrize(
    "value",
    [
        *(90, "90", " 90\r\n", "90.0", b"90", "30, 90", "1m30s", timedelta(seconds=90)),
        "Wed, 21 Oct 2026 07:28:00 GMT",
        b"Wed, 21 Oct 2026 07:28:00 GMT",
        "Wednesday, 21-Oct-26 07:28:00 GMT",
        "Wed Oct 21 07:28:00 2026",
        "2026-10-21T07:28:00Z",
        "2026-10-21T09:28:00+02:00",
        THEN,
        THEN.astimezone().replace(tzinfo=None),
        THEN.timestamp(),
        f"{THEN.timestamp():.0f}",
        f"{THEN.timestamp() * 1000:.0f}",
    ],
    ids=repr,
)
def test_every_form_is_read(value):
    assert retry_after_ms(value) == 90_000


@pytest.mark.usefixtures("_stopped_clock")
@pytest.mark.parametrize(
    "value",
    [
        *(None, "", "-1", -1, "soon", "25:61", b"\xff", True, float("nan"), float("inf"), [5]),
        "Wed, 21 Oct 2026 07:00:00 GMT",
        "Wed, 32 Oct 2026 07:28:00 GMT",
        "Wed, 21 Oct 99999999999999999999 07:28:00 GMT",
        NOW.timestamp() - 5,
        datetime.min,
    ],
    ids=repr,
)
def test_a_value_that_is_past_or_unreadable_is_no_hint(value):
    assert retry_after_ms(value) == 0


@pytest.mark.parametrize(("value", "breaker"), [(FAR_OFF, "open"), ("", "closed")])
@pytest.mark.parametrize("kind", ["handler", "command"])
def test_the_attempt_ends_as_an_outage_either_way(app, rtq_sandbox, kind, value, breaker):
    @app.task
    def call():
        raise rtq.Outage("llm", retry_after=value)

    sandbox = rtq_sandbox(app, allow_commands=True)
    argv = [sys.executable, "-m", "rtq", "attempt", "outage", "llm", "--retry-after", value]
    task = call.enqueue() if kind == "handler" else app.command.enqueue(argv)
    sandbox.drain()
    assert (outcomes(task), app.breaker("llm").state) == (["outage"], breaker)
