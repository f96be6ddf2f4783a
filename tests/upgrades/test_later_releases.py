"""This release beside a later one, which stores fields and values that this one does not know."""

import json
from dataclasses import replace

import pytest
from prometheus_client import CollectorRegistry, generate_latest

import rtq
from rtq._cli.why import explain
from rtq._codec import values
from rtq._metrics.collector import FleetCollector
from rtq._models.tasks import Wait
from rtq._monitor.message import compose
from rtq._store import fleet as store
from rtq._wording import phrases
from tests.support.waiting import in_state

PREFIX = "rtq:{default}:"


@pytest.fixture
def rig(real_rig, server):
    """Every kind of record has something new in it."""
    rig, client = real_rig, server.client

    def add_lines(key, field):
        client.hset(PREFIX + key, field, client.hget(PREFIX + key, field) + b"\nflavour mint")

    rig.resource("llm", concurrency=5)
    rig.kill(rig.add(id="failed"))
    rig.add(id="child", after="failed")
    rig.add(id="dreaming", approval=True)
    rig.add(id="waiter", after="dreaming")
    rig.add(id="ready", needs="llm")
    rig.app.breaker("db").open("1h")

    client.hset(PREFIX + "task:dreaming", "state", "dreaming")
    client.hincrby(PREFIX + "counts", "default pending", -1)
    client.hincrby(PREFIX + "counts", "default dreaming", 1)
    client.hset(PREFIX + "task:failed", mapping={"reason": "bored", "has_notes": 1})
    times = "started_at 1000\nended_at 2000\nworker w\nflavour mint"
    detail = values.pack({"new": "shape"})
    client.rpush(
        PREFIX + "history:failed", f"attempt 2\noutcome vanished\n{times}\n\n".encode() + detail
    )
    client.rpush(PREFIX + "notes:failed", "action nudge\nat 3000\nafter_attempt 2\nby ann\n\nhi")
    for key in ("meta", "breaker:db", "worker:w", *(f"task:{id}" for id in ("failed", "ready"))):
        client.hset(PREFIX + key, "flavour", "mint")
    add_lines("worker:w", "about")
    add_lines("resources", "llm")
    client.hset(PREFIX + "breaker:db", "cause", "sunspots")
    client.hset(PREFIX + "metrics", mapping={"default attempts vanished": 1, "default naps": 1})
    for kind in ("eclipse", "tenant_went_quiet"):
        client.xadd(PREFIX + "events", {"kind": kind, "subject": "acme", "at": 1000, "more": 1})
    common = "handler job\noverlap 0\nlast_tick 1000\nforget_at 99999999999999\nflavour mint"
    timetables = {"hourly": "3600000", "dawn": "sunrise", "lunar": "moon full"}
    for name, timetable in timetables.items():
        client.hset(PREFIX + "schedules", name, f"timetable {timetable}\n{common}")
    published = values.decode(client.hget(PREFIX + "handlers", "job"))
    published["options"]["flavour"] = published["flavour"] = "mint"
    published["parameters"] = [[*each, "mint"] for each in published["parameters"]]
    client.hset(PREFIX + "handlers", "job", values.pack(published))
    return rig


def test_the_api_passes_unknown_values_on_as_text(rig):
    failed = rig.app.get("failed").info()
    assert (failed.reason, failed.attempts[-1].outcome) == ("bored", "vanished")
    assert [(action.kind, action.note) for action in failed.actions] == [("nudge", "hi")]
    with pytest.raises(rtq.TaskFailed, match="bored"):
        rig.app.get("failed").result()
    with pytest.raises(TimeoutError, match="is still dreaming"):
        rig.app.get("dreaming").result(0)
    assert {info.id: info.state for info in rig.app.list()}["dreaming"] == "dreaming"
    assert rig.app.counts()["dreaming"] == 1
    assert rig.app.handler("job").enqueue(1).info().args == [1]


def test_a_task_runs_and_keeps_the_fields_that_it_came_with(rig, server):
    rig.app.get("failed").retry()
    assert rig.drain() == ["ready", "failed", "child"]
    for id in ("failed", "ready"):
        assert server.client.hget(f"{PREFIX}task:{id}", "flavour") == b"mint"


def test_the_keys_that_a_record_names_go_with_it(rig, server, cli):
    rig.complete(rig.one())
    server.client.hset(PREFIX + "task:ready", "parts", "steps")
    server.client.rpush(PREFIX + "steps:ready", "one")
    cli("purge", "ready")
    assert server.client.keys("*:ready") == []


REPORTS = {
    "status": "dreaming",
    "top --once --interval 0.1": "sunspots",
    "workers": "job",
    "events": "eclipse",
    "schedules": "moon full",
    "doctor": "format",
    "breaker list": "sunspots",
    "list": "dreaming",
    "show failed": "vanished",
    "show waiter": "dreaming",
    "why failed": "bored",
    "why child": "vanished",
    "why dreaming": "dreaming",
    "why waiter": "dreaming",
    "cancel --all --dry-run": "3 tasks",
    "submit job 1": "",
}


@pytest.mark.parametrize(("command", "words"), REPORTS.items(), ids=REPORTS)
def test_every_report_shows_them(rig, cli, command, words):
    printed = cli(*command.split()).stdout
    assert words in printed
    assert "is fatal" not in printed
    assert "failing with sunspots" not in printed
    assert json.loads(cli(*command.split(), "--json").stdout)


def test_wait_takes_an_unknown_state_as_unfinished(rig, cli):
    assert "is still dreaming" in cli("wait", "dreaming", "--timeout", 0.01, status=124).stderr


def test_why_does_not_take_an_unknown_wait_for_none(rig):
    wait = Wait(kind="quota", subject="acme", until=None)
    info = replace(rig.app.get("ready").info(), waiting_on=[wait])
    (line,) = rig.run(explain(info, info.enqueued_at)).lines
    assert line.text == "It waits for: quota acme."


def test_metrics_and_notifications_go_on(rig):
    registry = CollectorRegistry()
    registry.register(FleetCollector(rig.link.address, "default"))
    assert 'rtq_tasks{queue="default",state="ready"} 1.0' in generate_latest(registry).decode()
    events = rig.run(store.events(None, 2))
    assert [phrases.describe(event)[0] for event in events] == [
        "eclipse acme",
        "tenant acme went quiet",
    ]
    assert compose(events, "default", 0)["counts"] == {"eclipse": 1, "tenant_went_quiet": 1}


@pytest.mark.slow
def test_a_worker_that_meets_a_newer_format_finishes_its_attempts_and_exits(fleet, server):
    worker = fleet.worker("--concurrency", 1, "--heartbeat-ttl", 3, "--grace", 0)
    running = fleet.task("write_when", "go")
    in_state(running, "in_progress")
    waiting = fleet.task("echo")
    server.client.hset(PREFIX + "meta", "format", 3)
    worker.says("this worker finishes 1 attempt")
    fleet.flag("go")
    assert (worker.wait(30), "upgrade rtq" in worker.log) == (2, True)
    server.client.hset(PREFIX + "meta", "format", 2)
    info = running.info()
    assert (info.state, info.result, info.checkpoint, info.spent) == ("completed", 1, 1, 1)
    assert (waiting.info().attempts, fleet.snapshot().workers) == ([], [])
    assert fleet.app.counts()["ready"] == 2  # With its follow-up.
