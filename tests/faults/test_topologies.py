"""Sentinel, Cluster and replicas."""

import asyncio
import signal
import threading
from contextlib import suppress

import pytest

import rtq
from rtq._connections.ops import RawCommand
from tests.support.audit import assert_consistent
from tests.support.servers import free_port, tls_lines
from tests.support.topologies import Cluster, Sentinels, await_replication, replica_of
from tests.support.waiting import finished, in_state, outcomes, until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
def test_no_confirmed_task_is_lost_when_the_primary_is_killed_under_load(
    servers, fleets, run_cli, kind
):
    topology = Sentinels(servers) if kind == "sentinel" else Cluster(servers, replicate="default")
    fleet = fleets(topology.url)
    fleet.worker("--heartbeat-ttl", 3)
    # The new primary has no replica, and a task that it alone holds is not confirmed.
    careful, confirmed = fleets(f"{topology.url}?wait_replicas=1").handler("aecho"), []

    def produce():
        with suppress(rtq.Unavailable):
            while True:
                confirmed.append(careful.enqueue().id)

    producer = threading.Thread(target=produce)
    producer.start()
    until(lambda: len(confirmed) > 300)
    topology.owner("default").kill()
    producer.join()

    def back():
        with suppress(rtq.Unavailable):
            return asyncio.run(fleet.handler("aecho").aenqueue("async"))

    assert until(back, 60).result(60) == "async"
    assert {finished(fleet.app.get(id), 60).state for id in confirmed} == {"completed"}
    assert run_cli("submit", "echo", "--wait", "--url", topology.url).stdout
    assert "completed" in run_cli("status", "--json", "--url", topology.url).stdout
    assert_consistent(fleet.app._client.link)


def test_an_enqueue_that_no_replica_confirms_says_so_and_can_be_repeated(servers):
    primary = servers()
    replica = replica_of(servers, primary)
    app = rtq.App(f"{primary.url}?wait_replicas=1&socket_timeout=2")
    calls = [app.command.prepare(["true"])]
    replica.process.send_signal(signal.SIGSTOP)
    with pytest.raises(rtq.NotReplicated, match="0 of 1"):
        app.enqueue_many(calls)
    with pytest.raises(rtq.NotReplicated):
        asyncio.run(app.aenqueue_many(calls))

    def repeat_that_writes_nothing():
        yield RawCommand(("PING",), replicate=True)

    # On Redis 8 and Valkey, a WAIT on a new connection has nothing to wait for.
    primary.client.client_kill_filter(_type="normal")
    with pytest.raises(rtq.NotReplicated):
        app._client.link.run(repeat_that_writes_nothing())
    replica.process.send_signal(signal.SIGCONT)
    await_replication(primary)
    app.enqueue_many(calls)
    assert rtq.App(replica.url).counts()["ready"] == 1


def test_namespaces_on_different_nodes_work_side_by_side(servers, fleets):
    cluster = Cluster(servers)
    assert cluster.owner("a") is not cluster.owner("b")
    for namespace in "ab":
        fleet = fleets(cluster.url, namespace)
        fleet.worker("--queue", "x{y}", "--queue", "}{")
        parent = fleet.task("echo", namespace, queue="x{y}", id="{other}")
        assert fleet.task("gather", queue="}{", after=parent).result(30) == [namespace]
    for namespace in "ab":
        assert {key.split(b":")[1] for key in cluster.owner(namespace).client.scan_iter()} == {
            f"{{{namespace}}}".encode()
        }
    with pytest.raises(rtq.Misconfigured, match=r"redis\+cluster://"):
        rtq.App(cluster.owner("a").url, namespace="b").counts()


def test_a_classic_slot_migration_pauses_the_namespace_and_loses_nothing(servers, fleets):
    cluster = Cluster(servers)
    fleet, slot, source = fleets(cluster.url), cluster.slot("default"), cluster.owner("default")
    target = next(node for node in cluster.nodes if node is not source)
    worker = fleet.worker("--heartbeat-ttl", 3)
    running = fleet.task("hold")
    waiting = fleet.tasks(20, "echo", after=running)
    in_state(running, "in_progress")

    cluster.tell(target, "SETSLOT", slot, "IMPORTING", cluster.id(source))
    cluster.tell(source, "SETSLOT", slot, "MIGRATING", cluster.id(target))
    fleet.flag("go")
    worker.says("waiting for Redis")
    while keys := cluster.tell(source, "GETKEYSINSLOT", slot, 20):
        source.client.migrate("127.0.0.1", target.port, keys, 0, 5000)
        with pytest.raises(rtq.Unavailable):
            rtq.App(cluster.url).command.enqueue(["true"])
    for node in (target, source):
        cluster.tell(node, "SETSLOT", slot, "NODE", cluster.id(target))

    assert [task.result(30) for task in waiting] == [None] * 20
    assert (outcomes(running), sum(fleet.app.counts().values())) == (["completed"], 21)
    assert_consistent(fleet.app._client.link)


def test_other_nodes_get_no_hint_or_code_and_the_only_seed_may_die(servers, fleets):
    cluster = Cluster(servers)
    owner = cluster.owner("default")
    others = [node for node in cluster.nodes if node is not owner]
    for node in cluster.nodes:
        node.client.config_set("cluster-require-full-coverage", "no")
    fleet = fleets(f"redis+cluster://127.0.0.1:{others[0].port}")
    fleet.worker()
    assert [fleet.task("echo", n).result(30) for n in range(20)] == list(range(20))

    def load():
        library = "#!lua name=probe\nredis.register_function('probe', function() return 1 end)"
        yield RawCommand(("FUNCTION", "LOAD", library))
        assert (yield RawCommand(("FCALL", "probe", 1, "{default}"))) == 1
        return (yield RawCommand(("SCRIPT", "LOAD", "return 1")))

    sha = fleet.app._client.link.run(load())
    assert owner.client.script_exists(sha) == [True]
    for node in others:
        assert b"publish" not in cluster.tell(node, "INFO")
        assert (node.client.script_exists(sha), node.client.function_list()) == ([False], [])

    others[0].kill()
    for kind in ("normal", "pubsub"):
        owner.client.client_kill_filter(_type=kind)
    assert fleet.task("echo", "still here").result(30) == "still here"


def test_a_node_that_announces_its_ip_address_is_verified_by_the_urls_name(servers, tmp_path):
    port = free_port()
    node = servers(
        *("cluster-enabled yes", f"cluster-port {free_port()}", "cluster-announce-ip 127.0.0.1"),
        *(f"tls-port {port}", "tls-cluster yes", *tls_lines(tmp_path, "DNS:localhost")),
    )
    Cluster.tell(node, "ADDSLOTSRANGE", 0, 16383)
    until(lambda: b"cluster_state:ok" in Cluster.tell(node, "INFO"))
    url = f"valkeys+cluster://localhost:{port}?ssl_ca_certs={tmp_path / 'cert.pem'}"
    app, large = rtq.App(url), "x" * 500_000
    echo = app.handler("echo").using(queue="default")

    async def crowd():  # More than the socket's buffer holds.
        await asyncio.gather(*(echo.aenqueue(large) for _ in range(30)))

    asyncio.run(crowd())
    assert app.counts()["ready"] == 30
    with pytest.raises(rtq.Unavailable, match="IP address mismatch"):
        rtq.App(url.replace("localhost", "127.0.0.1")).counts()


def test_sentinels_are_optional_once_the_primary_is_known_and_their_login_is_named(servers):
    topology = Sentinels(servers)
    app, (sentinel,) = rtq.App(topology.url), topology.sentinels
    app.command.enqueue(["true"])
    sentinel.client.execute_command("ACL", "SETUSER", "default", ">s3cret")
    with pytest.raises(rtq.Misconfigured, match="sentinel_password"):
        rtq.App(topology.url).counts()
    assert rtq.App(f"{topology.url}?sentinel_password=s3cret").counts()["ready"] == 1
    sentinel.kill()
    topology.primary.client.client_kill_filter(_type="normal")
    assert app.counts()["ready"] == 1
