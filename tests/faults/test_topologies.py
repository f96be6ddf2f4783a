"""Sentinel, Cluster and replicas."""

import asyncio
import signal
import threading
from contextlib import suppress

import pytest

import rtq
from tests.support.audit import assert_consistent
from tests.support.topologies import Cluster, Sentinels, replica_of
from tests.support.waiting import finished, in_state, outcomes, until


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
    replica.process.send_signal(signal.SIGCONT)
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
