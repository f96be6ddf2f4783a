"""Eviction, memory limits, ACLs, TLS, and the stored format."""

import asyncio
import json
import multiprocessing
from urllib.parse import quote

import pytest

import rtq
from rtq._connections import address, scripts
from rtq._store.checks import _version
from tests.support.audit import assert_consistent
from tests.support.servers import free_port, tls_lines
from tests.support.waiting import in_state, outcomes, until


def findings(run_cli, url, status):
    printed = run_cli("doctor", "--json", "--url", url, status=status).stdout
    return {each["check"]: (each["level"], each["message"]) for each in json.loads(printed)}


@pytest.mark.slow
def test_an_evicting_server_gets_a_warning_and_lost_keys_block_nothing(servers, fleets, run_cli):
    server = servers("maxmemory-policy volatile-lru")
    assert "set it to noeviction" in findings(run_cli, server.url, 1)["eviction"][1]
    fleet = fleets(server.url)
    worker = fleet.worker("--heartbeat-ttl", 3, "--concurrency", 2)
    assert "WARNING maxmemory-policy is volatile-lru" in worker.log
    beatless, recordless = fleet.task("hold"), fleet.task("hold", "never")
    in_state(beatless, "in_progress"), in_state(recordless, "in_progress")
    server.client.delete(
        f"rtq:{{default}}:heartbeat:{beatless.id}", f"rtq:{{default}}:task:{recordless.id}"
    )
    assert fleet.task("echo", "next").result(30) == "next"
    fleet.flag("go")
    assert (beatless.result(30), outcomes(beatless)) == (1, ["completed"])
    until(lambda: fleet.events("record_lost"))
    assert_consistent(fleet.app._client.link)


@pytest.mark.slow
def test_a_full_server_refuses_whole_tasks_and_its_backlog_drains(servers, fleets):
    server = servers("maxmemory 5mb")
    fleet, accepted = fleets(server.url), []

    def fill():
        while True:
            accepted.extend(fleet.tasks(20, "aecho", "x" * 5000))

    with pytest.raises(rtq.RedisFull, match="maxmemory"):
        fill()
    assert_consistent(fleet.app._client.link)
    assert fleet.app.counts()["ready"] == len(accepted)
    assert fleet.worker("--burst").wait(60) == 0
    assert fleet.app.counts()["completed"] == len(accepted)


def test_doctor_passes_a_well_set_server_and_writes_nothing(servers, run_cli):
    server = servers("appendonly yes")
    assert {level for level, _ in findings(run_cli, server.url, 0).values()} == {"ok"}
    assert server.client.dbsize() == 0


@pytest.mark.slow
def test_checks_cope_with_a_server_that_hides_config_and_info(servers, fleets, run_cli):
    server = servers('rename-command CONFIG ""')
    assert findings(run_cli, server.url, 0)["eviction"][0] == "ok"
    assert "appendonly" in findings(run_cli, server.url, 0)["persistence"][1]
    server = servers('rename-command CONFIG ""', 'rename-command INFO ""')
    levels = [level for level, _ in findings(run_cli, server.url, 0).values()]
    assert levels == [*["unknown"] * 3, *["ok"] * 4, "unknown", "ok"]
    fleet = fleets(server.url)
    fleet.worker()
    assert fleet.task("echo", 1).result(30) == 1


def test_an_old_server_is_an_error():
    assert _version({"redis_version": "6.2.14"}) == (
        "error",
        "Redis 6.2.14 is too old; upgrade to 7.0 or later",
    )


def test_a_newer_format_is_refused_untouched(fleet, server, run_cli):
    task = fleet.task("echo")
    server.client.hset("rtq:{default}:meta", "format", 3)
    changes = server.client.info("persistence")["rdb_changes_since_last_save"]
    for call in (task.cancel, lambda: fleet.app.command.enqueue(["true"])):
        with pytest.raises(rtq.Misconfigured, match="format 3"):
            call()
    for process in (fleet.worker(wait=False), fleet.start("monitor")):
        assert (process.wait(30), "upgrade rtq" in process.log) == (2, True)
    assert findings(run_cli, server.url, 1)["format"][0] == "error"
    assert server.client.info("persistence")["rdb_changes_since_last_save"] == changes


def as_user(server, rules):
    server.client.execute_command("ACL", "SETUSER", "queue", "reset", "on", ">pw", *rules.split())
    return f"redis://queue:pw@127.0.0.1:{server.port}"


@pytest.mark.slow
def test_missing_rights_are_named_before_a_worker_starts(server, fleets, run_cli):
    url = as_user(server, "~* &* +@all -zadd -xadd")
    assert findings(run_cli, url, 1)["rights"] == (
        "error",
        "the ACL lacks rights; grant +xadd +zadd",
    )
    assert fleets(url).worker(wait=False).wait(30) == 2
    url = as_user(server, "~other:* +@all")
    assert "~rtq:{default}:*" in findings(run_cli, url, 1)["rights"][1]
    with pytest.raises(rtq.Misconfigured, match="ACL"):
        rtq.App(url).counts()


def test_a_producer_that_lacks_a_right_writes_no_half_task(server):
    with pytest.raises(rtq.Misconfigured, match=r"\+zadd"):
        rtq.App(as_user(server, "~* &* +@all -zadd")).command.enqueue(["true"])
    assert server.client.dbsize() == 0


@pytest.mark.slow
def test_the_least_rights_are_enough_even_with_no_channels(server, fleets, run_cli):
    commands = " ".join(f"+{name}" for name in [*scripts.commands_used(), "eval", "evalsha"])
    url = as_user(server, f"~rtq:{{default}}:* {commands}")
    assert findings(run_cli, url, 0)["rights"][0] == "warning"
    fleet = fleets(url)
    fleet.worker()
    assert fleet.app.get(fleet.task("fan_out", 3).result(30)).result(30) == [0, 1, 2]


@pytest.mark.slow
def test_tls_an_acl_user_a_database_and_an_awkward_password(servers, fleets, run_cli, tmp_path):
    cert, port, password = tmp_path / "cert.pem", free_port(), "s3c/#@%ret"
    server = servers(
        f"tls-port {port}",
        *tls_lines(tmp_path, "IP:127.0.0.1"),
        f'user queue on ">{password}" ~rtq:* &rtq:* +@all -@dangerous',
    )
    url = f"rediss://queue:{quote(password, safe='')}@127.0.0.1:{port}/3?ssl_ca_certs={cert}"
    fleet = fleets(url)
    worker = fleet.worker("--log-level", "debug")
    id = run_cli("submit", "echo", 5, "--url", url).stdout.strip()
    assert fleet.app.get(id).result(30) == asyncio.run(fleet.app.get(id).aresult(30)) == 5
    assert list(server.client.info("keyspace")) == ["db3"]
    printed = [worker.log, repr(fleet.app), run_cli("status", "--url", url).output]
    for wrong in (
        url.replace("queue:", "nobody:"),
        url.partition("?")[0],
        url.replace(quote(password, safe=""), password),
    ):
        printed.append(run_cli("status", "--url", wrong, status=2).output)
    printed.append(run_cli("status", url, status=2).output)
    assert "s3c" not in "".join(printed)
    assert "refused the login" in printed[3]


@pytest.mark.slow
def test_a_password_file_is_read_at_each_connect(server, fleets, tmp_path):
    def rotate(password):
        server.client.execute_command("ACL", "SETUSER", "queue", "resetpass", f">{password}")
        server.client.client_kill_filter(user="queue")

    path = tmp_path / "password"
    path.write_text("pw\n")
    fleet = fleets(as_user(server, "~* &* +@all").replace(":pw", "") + f"?password_file={path}")
    worker = fleet.worker()
    assert fleet.task("echo", 1).result(30) == 1
    rotate("s3cond")
    worker.says("refused the login")
    path.write_text("s3cond")
    assert fleet.task("echo", 2).result(30) == 2
    assert "s3cond" not in worker.log
    path.unlink()
    with pytest.raises(rtq.Misconfigured, match="password file: No such file"):
        rtq.App(fleet.url).counts()
    with pytest.raises(rtq.InvalidInput, match="keep one"):
        rtq.App(f"redis://:pw@127.0.0.1:{server.port}?password_file={path}")


def test_a_url_that_was_written_for_another_client_works(server):
    url = f"valkey://127.0.0.1:{server.port}/0?socket_keepalive=true&decode_responses=True"
    assert rtq.App(url).counts()["ready"] == 0
    assert address.parse("valkeys://cache").tls == address.parse("rediss://cache").tls is not None


def test_a_unix_socket(servers, fleets, run_cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "redis"
    servers(f"unixsocket {path}")
    fleet = fleets(f"unix://{path}?db=2")
    fleet.worker()
    id = run_cli("submit", "echo", 5, "--url", fleet.url).stdout.strip()
    assert fleet.app.get(id).result(30) == asyncio.run(fleet.app.get(id).aresult(30)) == 5


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_app_is_safe_across_a_fork(fleet):
    def enqueue(name):
        assert [fleet.task("echo", id=f"{name}{n}").id for n in range(200)] == [
            f"{name}{n}" for n in range(200)
        ]

    enqueue("before")
    child = multiprocessing.get_context("fork").Process(target=enqueue, args=("child",))
    child.start()
    enqueue("parent")
    child.join()
    assert (child.exitcode, fleet.app.counts()["ready"]) == (0, 600)
