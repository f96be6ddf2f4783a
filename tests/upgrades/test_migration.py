"""From format 1 to format 2, against the code that release 1.0 really was."""

import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

import rtq
from rtq._codec.values import to_json
from rtq._connections import migration
from rtq._connections.ops import Script, pairs
from rtq._store import clock, pauses
from tests.promises import dumps
from tests.support.audit import assert_consistent, assert_no_leak
from tests.support.processes import ROOT
from tests.support.servers import Server
from tests.support.waiting import in_state, outcomes, until

SCRIPT = Path(__file__).with_name("release_1_0.py")
META = "rtq:{default}:meta"


@pytest.fixture(scope="session")
def release(release_1_0):
    """The options with which a process runs release 1.0."""
    folder = release_1_0
    shutil.copy(SCRIPT, folder)
    return {"cwd": folder, "env": {"PYTHONPATH": str(folder)}}


class Filled(NamedTuple):
    keys: dict
    tasks_before: dict
    tasks_after: dict
    """As release 1.0 reads them once it has finished their fan-outs itself."""


@pytest.fixture(scope="session")
def filled(release, tmp_path_factory):
    def run(verb):
        env = os.environ | release["env"] | {"RTQ_URL": server.url, "RTQ_NAMESPACE": "default"}
        argv = [sys.executable, SCRIPT.name, verb]
        return subprocess.check_output(argv, cwd=release["cwd"], env=env)

    server = Server(tmp_path_factory.mktemp("redis"))
    try:
        run("fill")
        client = server.client
        keys = {key: (max(client.pttl(key), 0), client.dump(key)) for key in client.scan_iter()}
        return Filled(keys, *json.loads(run("read")))
    finally:
        server.kill()


@pytest.fixture
def restore(filled, server):
    server.client.config_set("hash-max-listpack-entries", 16)  # Or one scan gives every lane.

    def restore():
        pipe = server.client.pipeline(transaction=False).flushall()
        for key, (ttl, value) in filled.keys.items():
            pipe.restore(key, ttl, value)
        pipe.execute()

    restore()
    return restore


def changes(server):
    return server.client.info("persistence")["rdb_changes_since_last_save"]


def assert_whole(app, filled):
    def comparable(task):
        waits = {
            (w["kind"], w["kind"] != "parent" and w["subject"]) for w in task["waiting_on"]
        }  # Of many parents, a sample is shown.
        was_changed = filled.tasks_before.get(task["id"], {}).get("state") != task["state"]
        times = {"enqueued_at": None, "finished_at": None} if was_changed else {}
        actions = [{"by": None, "choice": None} | action for action in task["actions"]]
        attempts = [{"error_type": None, "build": None} | attempt for attempt in task["attempts"]]
        return task | times | {"waiting_on": waits, "actions": actions, "attempts": attempts}

    found = json.loads(to_json({info.id: info for info in app.list()}))
    assert found.keys() == filled.tasks_after.keys()
    for id, task in found.items():
        then = filled.tasks_after[id]
        assert comparable({name: task[name] for name in then}) == comparable(then)
    assert_consistent(app._client.link)


@pytest.mark.slow
def test_what_1_0_stored_opens_whole(filled, restore, fleet, cli):
    assert {task["state"] for task in filled.tasks_before.values()} == set(rtq.State)
    assert "join" in filled.tasks_after.keys() - filled.tasks_before.keys()
    cli("migrate")
    assert_whole(fleet.app, filled)
    snapshot = fleet.snapshot()
    assert (snapshot.tripped.total(), snapshot.awaiting_approval) == (140, 1)
    assert [fleet.app.breaker(f"tenant:{n}").state for n in (0, 1)] == ["open", "probing"]
    assert fleet.task("job", unique="key").id == "unique"
    assert "every 1h" in cli("schedules").stdout


@pytest.mark.slow
def test_what_1_0_stored_runs_to_the_end(filled, restore, fleet):
    app, link = fleet.app, fleet.app._client.link
    link.run(clock.advance(link.prefix, 2 * 3600 * 1000))
    queues = ("-q", "default", "-q", "tenants", "-q", "paused")
    worker = fleet.worker("--concurrency", 2, *queues, app="tests.promises.format_app")
    for id in ("failed", "doomed", "cancelled", "stopping"):
        app.get(id).retry()
    app.get("unapproved").approve()
    link.run(pauses.change("queue", "paused", False))
    until(lambda: (counts := app.counts())["completed"] == sum(counts.values()), timeout=100)
    assert worker.stop() == 0
    ids = {info.id for info in app.list()}
    assert filled.tasks_after.keys() - ids == {"completed"}  # It was purged.
    assert [id.partition("@")[0] for id in ids - filled.tasks_after.keys()][:1] == ["hourly"]
    assert [part["args"] for part in app.get("join").result()["parents"]] == [
        [n] for n in range(400)
    ]
    assert app.get("blocked").result()["parents"][0] == {"answer": b"\xff"}
    assert app.get("in_progress").result()["checkpoint"] == 2
    assert outcomes(app.get("claimed")) == ["orphaned", "completed"]
    assert_consistent(link)
    assert_no_leak(link)


def step():
    return pairs((yield Script("migrate", [1])))


@pytest.mark.slow
def test_each_step_may_be_a_migrators_last(filled, restore, fleet):
    """A step is atomic, so this is every place at which one can be killed."""
    steps = [{}]
    while "finished" not in steps[-1]:
        steps.append(rtq.App(fleet.url)._client.link.run(step()))
    phases = [each.get("phase") for each in steps]
    assert min(map(phases.count, (b"lanes", b"breakers", b"backlog"))) > 1
    assert_whole(fleet.app, filled)


@pytest.mark.slow
@pytest.mark.parametrize("phase", [b"lanes", b"breakers", b"backlog"])
def test_any_write_finishes_what_a_dead_migrator_began(filled, restore, fleet, phase):
    until(lambda: rtq.App(fleet.url)._client.link.run(step())["phase"] == phase, every=0)
    fleet.app._client.link.run(pauses.change("queue", "unused", False))
    assert_whole(fleet.app, filled)


def test_migrators_may_run_at_once(filled, restore, server, fleet):
    server.client.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")
    migrators = [
        fleet.start("migrate", "--url", f"{server.url}?socket_timeout=60") for _ in range(2)
    ]
    until(lambda: server.client.info("clients")["blocked_clients"] == 2)
    server.client.execute_command("CLIENT", "UNPAUSE")
    assert [each.wait(60) for each in migrators] == [0, 0]
    assert_whole(fleet.app, filled)


def test_format_1_json_survives_a_migrator_that_dies_at_every_step(server, fleet):
    dumps.load(server.client, (ROOT / "tests/promises/format-1.json").read_text())
    link = fleet.app._client.link
    link.run(clock.advance(link.prefix, 31_000))  # Until its worker has lapsed.
    while "finished" not in rtq.App(fleet.url)._client.link.run(step()):
        assert server.client.hget(META, "format").startswith(b"2 ")
    assert len(fleet.app.get("join").info().parents) == 150
    assert_consistent(link)


def test_nothing_migrates_until_the_last_1_0_worker_has_left(release, server, fleet, cli):
    old = fleet.worker(**release)
    old_id = old.log.partition(" is ready")[0].split()[-1]
    assert fleet.start("submit", "hold", "--id", "held", **release).wait(30) == 0
    until(fleet.ledger)
    with pytest.raises(rtq.Misconfigured, match=f"1 worker: {old_id}"):
        fleet.task("echo")
    assert old_id in cli("migrate", status=2).stderr
    assert old_id in cli("doctor").stdout
    new = fleet.worker(wait=False)
    new.says(old_id)
    assert (server.client.hget(META, "format"), " is ready" in new.log) == (b"1", False)
    fleet.flag("go")
    assert old.stop() == 0
    new.says(" is ready")
    assert (fleet.app.get("held").result(30), fleet.task("echo", 2).result(30)) == (1, 2)
    assert new.log.count("will keep retrying") == 1


@pytest.mark.slow
def test_a_1_0_worker_that_was_killed_holds_nothing_up(release, fleet):
    old = fleet.worker("--heartbeat-ttl", 1, **release)
    assert fleet.start("submit", "hold", "--id", "held", **release).wait(30) == 0
    until(fleet.ledger)
    old.kill()
    fleet.worker("--heartbeat-ttl", 1)
    assert in_state(fleet.app.get("held"), "pending").attempts[0].outcome == "orphaned"


@pytest.mark.slow
@pytest.mark.parametrize("finished", [False, True])
def test_1_0_refuses_a_namespace_once_its_migration_has_begun(
    release, restore, server, fleet, finished
):
    fleet.app._client.link.run(migration.migrate() if finished else step())
    before = changes(server)
    processes = [fleet.start("cancel", "gated", **release), fleet.worker(wait=False, **release)]
    for process in processes:
        assert (process.wait(30), "stored in format 2" in process.log) == (2, True)
    assert changes(server) == before


def test_doctor_reports_and_does_not_migrate(restore, server, fleet, cli):
    fleet.app._client.link.run(migration.check())  # Loading the library counts as a change.
    for _ in ("not begun", "half done"):
        before = changes(server)
        assert "`rtq migrate`, migrates it to format 2" in cli("doctor").stdout
        assert changes(server) == before
        fleet.app._client.link.run(step())


READERS = [
    *("status", "top --once --interval 0.1", "workers", "events", "resources", "config", "list"),
    *("show failed", "why failed", "logs failed", "stream failed --follow", "wait ready"),
    *(
        "wait --run failed",
        "breaker list",
        "handlers",
        "cancel --all --dry-run",
        "cancel gated --dry-run",
    ),
]


def test_no_command_that_only_reads_migrates(restore, server, fleet, cli):
    fleet.app._client.link.run(migration.check())  # Loading the library counts as a change.
    before = changes(server)
    for command in READERS:
        assert "run `rtq migrate" in cli(*command.split(), status=2).stderr, command
    with pytest.raises(rtq.Misconfigured, match="Nothing was changed"):
        fleet.app.get("ready").result()
    assert changes(server) == before
    fleet.app.handler("job").enqueue()
    assert server.client.hget(META, "format") == b"2"


def test_migrate_shows_its_progress_on_a_terminal(restore, fleet, cli):
    screen, terminal = pty.openpty()
    env = os.environ | fleet.env | {"TERM": "xterm", "COLUMNS": "100", "NO_COLOR": "1"}
    argv, shown = [sys.executable, "-m", "rtq", "migrate"], b""
    with subprocess.Popen(argv, stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as file, suppress(OSError):  # EIO is its end.
            while data := file.read(65536):
                shown += data
    assert process.returncode == 0
    for words in ("ready tasks", "breakers", "140/140", "fan-outs", "Migrated default to format 2"):
        assert words in shown.decode()
    assert "needs no migration" in cli("migrate").stdout
    assert json.loads(cli("migrate", "--json").stdout) == {"format": 2, "migrated": False}
