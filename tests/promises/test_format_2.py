"""Stored data keeps opening. format-2.json is what release 1.1 stores: never regenerate it."""

from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from rtq._store import clock
from tests.promises import dumps, format_2_app
from tests.support.audit import assert_consistent, assert_no_leak
from tests.support.rig import waits
from tests.support.waiting import outcomes, until

AGENTS = ["asking", "sleeping", "receiving", "joining", "running", "cancelled"]


@pytest.fixture
def app(server, fleet):
    dumps.load(server.client, Path(__file__).with_name("format-2.json").read_text())
    link = fleet.app._client.link
    link.run(clock.advance(link.prefix, 31_000))  # Until its worker has lapsed.
    return fleet.app


def test_format_2_reads_whole(app, cli):
    assert_consistent(app._client.link)
    first_waits = [waits(app.get(id))[0][0] for id in AGENTS[:4]]
    assert first_waits == ["question", "sleep", "signal", "task"]
    asking = app.get("asking")
    info = asking.info()
    assert (info.args[1], info.headers, info.tenant) == ("deep", {"request": "r-1"}, "acme")
    kinds = ["step", *["spawn"] * 2, "wait_for", *["result"] * 2, *["receive"] * 2, "sleep", "ask"]
    assert [step.kind for step in asking.steps()] == kinds
    assert asking.steps()[0].error == "PermissionError: no access"
    *printed, emitted = (e.value for e in app.get("completed").stream() if e.kind != "attempt")
    assert ("".join(printed), emitted) == ("PermissionError: no access\n", {"total": "0.20"})
    runs = {id: app.get_run(id).info() for id in ("completed", "failed", "cancelled", "plan")}
    assert [run.state for run in runs.values()] == ["completed", "failed", "cancelled", "running"]
    assert (runs["completed"].spent, runs["plan"].spent, runs["plan"].budget) == (1.2, 0.1, 9)
    assert app.get("failed").info().attempts[0].error_type == "builtins.LookupError"
    app._registry.handlers.update(format_2_app.app._registry.handlers)
    assert app.get("plan/first").result() == format_2_app.Finding(UUID(int=1), Decimal("0.10"))
    assert "investigate" in cli("handlers").stdout
    for info in app.list():
        cli("show", info.id)
        cli("why", "--run", info.run_id)


def test_format_2_runs_to_the_end_and_no_stored_step_runs_again(app, fleet):
    link, agents = app._client.link, [app.get(id) for id in AGENTS]
    app.get_run("cancelled").retry()
    app.get("plan/last").approve()
    app.get("receiving").send("more", "a repeat", key="once")
    for task in agents[2:]:
        task.send("go", 1)
    for task in agents[3:]:
        task.send("more", {"n": 2})
    link.run(clock.advance(link.prefix, 3600 * 1000))
    worker = fleet.worker(app="tests.promises.format_2_app")
    until(lambda: all(waits(task)[:1] == [("sleep", "nap")] for task in agents[2:]))
    link.run(clock.advance(link.prefix, 3600 * 1000))
    for task in agents:
        until(lambda task=task: [kind for kind, _ in waits(task)] == ["question"])
        task.approve("yes")
    results = [task.result(30) for task in agents]
    assert app.get_run("plan").wait(30).state == "completed"
    assert app.get_run("doomed").wait(30).counts["completed"] == 1  # Its on_failure.
    assert worker.stop() == 0

    assert [result[:4] for result in results] == [["DEEP", "0.20", [1, {"n": 2}], "yes"]] * 6
    assert results[0][4:] == [{"request": "r-1"}, "acme"]
    assert sorted(what for _, what in fleet.ledger("paid")) == ["look_up"] * 4 + ["publish"] * 6
    assert [task.info().spent for task in agents] == [1.2] * 6
    assert outcomes(app.get("running"))[0] == "orphaned"
    assert app.get("expiring").info().reason == "expired"
    assert_consistent(link)
    assert_no_leak(link)
