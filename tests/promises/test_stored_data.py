"""Stored data keeps opening. format-1.json is what release 1.0 stores: never regenerate it."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

import rtq
from rtq._store import clock
from tests.promises import dumps
from tests.support.audit import assert_consistent, assert_no_leak
from tests.support.waiting import outcomes, until

ARGS = ["text", b"\xff", 2**63, 0.5, None, {"at": datetime(2027, 1, 4, tzinfo=UTC)}]


@pytest.fixture
def app(server, fleet):
    dumps.load(server.client, Path(__file__).with_name("format-1.json").read_text())
    link = fleet.app._client.link
    link.run(clock.advance(link.prefix, 31_000))  # Until its worker has lapsed.
    return fleet.app


def test_format_1_reads_whole(app, cli):
    cli("migrate")
    assert [app.get(state).info().state for state in rtq.State] == list(rtq.State)
    assert_consistent(app._client.link)
    assert (app.get("ready").info().args, app.get("completed").result()) == (ARGS, {"answer": 42})
    failed = app.get("failed").info()
    assert [attempt.outcome for attempt in failed.attempts] == ["error", "deferred", "error"]
    assert (failed.error, failed.attempts[0].traceback) == ("ValueError: boom", "Traceback")
    assert [action.note for action in failed.actions] == ["first note"]
    running = app.get("in_progress").info()
    assert (running.checkpoint, running.progress, running.spent) == ({"step": 2}, "halfway", 1.5)
    assert app.breaker("llm").state == "open"
    assert app.handler("job").using(unique="key").enqueue().id == "held"
    assert "every 1h" in cli("schedules").stdout
    assert "breaker llm opened" in cli("events").stdout
    assert cli("logs", "command").stdout == "hello\n"
    for info in app.list():
        cli("show", info.id)


def test_format_1_runs_to_the_end(app, fleet):
    link = app._client.link
    app.get("failed").retry("second note")
    app.get("cancelled").retry()
    app.get("unapproved").approve()
    link.run(clock.advance(link.prefix, 2 * 3600 * 1000))
    worker = fleet.worker("--allow-commands", app="tests.promises.format_app")
    until(lambda: any(info.id.startswith("hourly@") for info in app.list()))
    until(lambda: app.counts()["completed"] + 1 == sum(app.counts().values()))
    assert worker.stop() == 0

    assert app.get("spender").info().reason == "budget_exceeded"  # By its ancestor's stored budget.
    assert app.get("ready").result()["args"] == ARGS
    assert app.get("pending").result()["parents"] == [{"answer": 42}]
    assert app.get("failed").result()["notes"] == ["first note", "second note"]
    assert app.get("in_progress").result()["checkpoint"] == {"step": 2}
    assert outcomes(app.get("claimed")) == ["orphaned", "completed"]
    assert len(app.get("join").result()["parents"]) == 150  # Its fan-out was left half done.
    assert app.breaker("llm").state == "closed"
    assert_consistent(link)
    assert_no_leak(link)
