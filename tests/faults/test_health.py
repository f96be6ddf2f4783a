"""A server that answers and refuses writes is not a server that is away."""

import asyncio
import json
import shutil
import urllib.error
import urllib.request
from functools import partial

import pytest
from prometheus_client.parser import text_string_to_metric_families

import rtq
from rtq._connections import address
from rtq._connections.link import Link
from rtq._connections.ops import RawCommand
from rtq._core.errors import ErrorReply
from rtq._maintenance.retrying_store import RetryingStore
from rtq._metrics.server import serve
from rtq._store import checks
from tests.support.servers import free_port
from tests.support.waiting import until


def break_the_disk(server):
    server.client.config_set("save", "3600 1")
    (server.folder / "dump.rdb").mkdir()
    server.client.bgsave()
    until(lambda: server.client.info("persistence")["rdb_last_bgsave_status"] == "err")
    return lambda: (shutil.rmtree(server.folder / "dump.rdb"), server.client.save())


def require_a_replica(server):
    server.client.config_set("min-replicas-to-write", 1)
    return lambda: server.client.config_set("min-replicas-to-write", 0)


def make_a_replica(server):
    server.client.replicaof("127.0.0.1", free_port())
    return lambda: server.client.replicaof("NO", "ONE")


def make_a_replica_that_refuses_reads(server):
    server.client.config_set("replica-serve-stale-data", "no")
    return make_a_replica(server)


@pytest.fixture
def get(server):
    """Call it with a path, for the status and the body of the exporter's answer."""
    port = free_port()

    def get(path):
        try:
            response = urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=20)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    with serve("127.0.0.1", port, address.parse(server.url), "default", lambda: True):
        yield get


def health_metrics(get):
    """`rtq_redis_up`, and the causes for which writes are refused."""
    families = {f.name: f.samples for f in text_string_to_metric_families(get("/metrics")[1])}
    refusals = families.get("rtq_redis_writes_refused", [])
    return families["rtq_redis_up"][0].value, [s.labels["cause"] for s in refusals if s.value]


def finding(run_cli, server, check, status):
    printed = run_cli("doctor", "--json", "--url", server.url, status=status).stdout
    return next((f["level"], f["message"]) for f in json.loads(printed) if f["check"] == check)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harm", "cause", "why"),
    [
        (break_the_disk, "disk", "cannot save to its disk"),
        (require_a_replica, "replicas", "min-replicas-to-write"),
        (make_a_replica, "read_only", "read only replica"),
        (make_a_replica_that_refuses_reads, "read_only", "read only replica"),
    ],
)
def test_every_report_says_that_writes_are_refused_and_why(server, get, run_cli, harm, cause, why):
    mend, app = harm(server), rtq.App(server.url)
    app._client.link.patience = 0.1
    with pytest.raises(rtq.Unavailable) as caught:
        app.command.enqueue(["true"])
    level, of_doctor = finding(run_cli, server, "writes", status=1)
    status, of_healthz = get("/healthz")
    assert (level, status, health_metrics(get)) == ("error", 503, (1, [cause]))
    for report in (str(caught.value), of_doctor, of_healthz):
        assert ("refuses writes" in report, why in report) == (True, True)
        assert "cannot reach" not in report

    mend()
    assert (get("/healthz"), health_metrics(get)) == ((200, "ok\n"), (1, []))
    server.kill()
    assert (get("/healthz"), health_metrics(get)) == ((503, "Redis does not answer\n"), (0, []))


def test_a_full_server_is_reported_but_its_workers_stay_healthy(server, get, run_cli):
    server.client.config_set("maxmemory", 1)
    assert "maxmemory" in finding(run_cli, server, "writes", status=1)[1]
    status, words = get("/healthz")
    assert (status, "maxmemory" in words, health_metrics(get)) == (200, True, (1, ["memory"]))


def test_doctor_fails_a_replica_that_takes_writes(server, run_cli):
    server.client.config_set("replica-read-only", "no")
    make_a_replica(server)
    assert "is a replica" in finding(run_cli, server, "writes", status=1)[1]


@pytest.mark.slow
def test_a_worker_says_once_why_writes_are_refused_and_carries_on_afterwards(server, fleet):
    task = fleet.task("echo", 1)
    mend = require_a_replica(server)
    worker = fleet.worker(wait=False)
    worker.says("refuses writes (NOREPLICAS)")
    mend()
    assert task.result(30) == 1
    assert (worker.log.count("refuses writes"), "cannot reach" in worker.log) == (1, False)


# Put before a script, this makes Redis answer as Dragonfly does.
DECLARED_KEYS_ONLY = """
local call = redis.call
local redis = { call = function(command, key, ...)
  for _, declared in ipairs(KEYS) do
    if key == declared then return call(command, key, ...) end
  end
  error({ err = "ERR script tried accessing undeclared key, key: " .. key })
end }
"""


def test_doctor_fails_a_server_that_refuses_undeclared_keys(server):
    def like_dragonfly(op):
        request = next(op)
        while True:
            try:
                match request:
                    case RawCommand(("EVAL", script, *rest)):
                        request = RawCommand(("EVAL", DECLARED_KEYS_ONLY + script, *rest))
                try:
                    reply = yield request
                except ErrorReply as error:
                    request = op.throw(error)
                else:
                    request = op.send(reply)
            except StopIteration as done:
                return done.value

    link = Link(address.parse(server.url), "default")
    (error,) = [
        f for f in link.run(like_dragonfly(checks.examine(link.prefix))) if f.level == "error"
    ]
    assert (error.check, error.message.endswith("; use Redis or Valkey")) == ("keys", True)


def test_doctor_says_where_noeviction_cannot_be_set(servers, run_cli):
    server = servers("maxmemory-policy volatile-lru")
    assert "ElastiCache Serverless cannot" in finding(run_cli, server, "eviction", status=1)[1]


def fail_at_first(times):
    script = f"if redis.call('INCR', KEYS[1]) <= {times} then error('nil lane') end return 'done'"
    return (yield RawCommand(("EVAL", script, 1, "tries")))


def test_a_script_error_that_repeats_is_named_once_and_is_no_outage(server, caplog):
    store = RetryingStore(address.parse(server.url), "default", lease=30)
    assert asyncio.run(store.run(partial(fail_at_first, 3))) == b"done"
    (record,) = caplog.records
    assert (record.levelname, "nil lane" in record.getMessage()) == ("ERROR", True)
    assert "waiting for Redis" not in caplog.text


def test_a_fatal_error_is_raised_and_not_retried(server):
    store = RetryingStore(address.parse(server.url), "default", lease=30)
    with pytest.raises(ErrorReply, match="nil lane"):
        asyncio.run(store.run(partial(fail_at_first, 3), fatal=(rtq.RedisFull, ErrorReply)))
    assert server.client.get("tries") == b"1"
