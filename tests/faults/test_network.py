"""Lost replies, cut connections, latency, and a Redis that is away."""

import asyncio
import signal
import time

import pytest
import redis

import rtq
from rtq._connections import scripts
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work
from tests.support.audit import assert_consistent
from tests.support.servers import free_port
from tests.support.waiting import finished, in_state, outcomes, until

pytestmark = pytest.mark.slow


def script(name):
    return f"{scripts.library().name}_{name}".encode()


def test_a_dropped_reply_to_an_enqueue_makes_one_task(fleets, proxy):
    fleet = fleets(proxy.url)
    fleet.app.command.enqueue(["warm-up"])
    proxy.drop_one_reply(script("enqueue"))
    fleet.app.command.enqueue(["sync"])
    proxy.drop_one_reply(script("enqueue"))
    asyncio.run(fleet.app.command.aenqueue(["async"]))
    assert (proxy.dropped, fleet.app.counts()["ready"]) == (2, 3)


def test_a_dropped_reply_to_a_claim_an_ending_or_a_spend_changes_nothing(fleet, proxy):
    fleet.worker("--url", proxy.url, "--heartbeat-ttl", "10m")

    proxy.drop_reply_if = lambda data: script("exchange") in data and not proxy.dropped
    claimed = fleet.task("echo", id="claimed")
    assert (claimed.result(30), outcomes(claimed), proxy.dropped) == (None, ["completed"], 1)

    proxy.drop_one_reply(b"the-parent", b"completed")
    parent = fleet.task("fan_out", 2, id="the-parent")
    child = fleet.task("echo", after=parent)
    child.result(30)
    assert fleet.app.get(parent.result()).result(30) == [0, 1]
    assert (len(fleet.ledger("start", child)), len(list(fleet.app.list(name="aecho")))) == (1, 2)

    proxy.drop_one_reply(b"the-failure", b"error")
    assert len(finished(fleet.task("bad", "raise", id="the-failure")).attempts) == 3

    proxy.drop_one_reply(b"spend", b"1.25")
    assert finished(fleet.task("spend", 1.25)).spent == 1.25
    assert proxy.dropped == 4
    assert_consistent(fleet.app._client.link)


def test_latency_and_eager_reapers_reap_nothing(fleet, proxy):
    proxy.latency = 0.05
    for _ in range(2):
        fleet.start("monitor").says("monitoring")
    fleet.tasks(2000, "noop")
    fleet.worker("--url", proxy.url, "--heartbeat-ttl", 2, "--concurrency", 40)
    until(lambda: fleet.app.counts()["completed"] == 2000, 90, 0.2)
    assert fleet.events("task_orphaned") == []


def test_work_resumes_after_resets_and_after_silence(fleets, fleet, proxy):
    url = f"{proxy.url}?socket_timeout=1"
    producer = fleets(url)
    fleet.worker("--url", url)
    for harm in (proxy.cut, proxy.cut, proxy.cut, proxy.swallow):
        harm()
        task = producer.task("echo", 1)
        assert (task.result(40), outcomes(task)) == (1, ["completed"])


def test_a_producer_gets_a_typed_error_when_redis_is_down_or_silent(server, fleets):
    nowhere = rtq.App(f"redis://:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(rtq.Unavailable, match="cannot reach Redis") as caught:
        nowhere.counts()
    assert "hunter2" not in str(caught.value) + repr(nowhere)
    with pytest.raises(rtq.Unavailable):
        asyncio.run(nowhere.acounts())
    server.process.send_signal(signal.SIGSTOP)
    frozen = rtq.App(f"{server.url}?socket_timeout=0.2")
    with pytest.raises(rtq.Unavailable):
        frozen.command.enqueue(["true"])
    with pytest.raises(rtq.Unavailable):
        asyncio.run(frozen.command.aenqueue(["true"]))


def test_a_worker_waits_for_redis_logs_once_holds_results_and_resumes(servers, fleets):
    server = servers("appendonly yes", "appendfsync always")
    fleet = fleets(server.url)
    server.kill()
    worker = fleet.worker("--heartbeat-ttl", 3, wait=False)
    worker.says("waiting for Redis")
    server.start()
    ending, writing, lasting = (
        fleet.task("hold"),
        fleet.task("write_when", "go"),
        fleet.task("hold", "end"),
    )
    for task in (ending, writing, lasting):
        fleet.started(task)
    expiry = time.time() + 3
    server.kill()
    fleet.flag("go")
    until(lambda: fleet.ledger("end") and time.time() > expiry)
    assert fleet.ledger("wrote") == []
    worker.send_signal(signal.SIGSTOP)  # A fresh reaper gets to the server first.
    server.start()
    fleet.start("monitor").says("monitoring")
    until(lambda: server.client.hget("rtq:{default}:meta", "run_since") not in (None, b"0"))
    worker.send_signal(signal.SIGCONT)
    fleet.flag("end")
    assert [task.result(30) for task in (ending, writing, lasting)] == [1, 1, 1]
    assert worker.log.count("waiting for Redis") == 2


def test_a_call_that_is_still_waiting_counts_as_a_stall(real_rig, server):
    async def stall():
        store = RetryingStore(real_rig.link.address, "default", lease=0.3)
        server.process.send_signal(signal.SIGSTOP)
        call = asyncio.create_task(store.run(work.tidy))
        while store.steady_for:
            await asyncio.sleep(0.01)
        assert store._contact.lost_at is None  # No call has failed yet.
        server.process.send_signal(signal.SIGCONT)
        await call
        assert 0 < store.steady_for < 60

    asyncio.run(stall())


def test_a_stall_longer_than_the_ttl_reaps_no_live_attempt(fleet, server):
    fleet.worker("--heartbeat-ttl", 3)
    fleet.start("monitor").says("monitoring")
    task = fleet.task("hold")
    in_state(task, "in_progress")
    server.client.execute_command("DEBUG", "SLEEP", 4)
    fleet.task("echo", delay=1).result(30)
    fleet.flag("go")
    assert task.result(30) == 1


def test_a_gate_and_a_reap_that_fall_due_while_redis_is_busy_happen_afterwards(servers, fleets):
    server = servers("busy-reply-threshold 50")
    fleet = fleets(server.url)
    victim = fleet.worker("--heartbeat-ttl", 2)
    orphan = fleet.task("hold")
    fleet.started(orphan)
    fleet.worker("--heartbeat-ttl", 2)
    victim.kill()
    gated = fleet.task("echo", delay=1)
    busy = redis.Connection(port=server.port, host="127.0.0.1", protocol=2)
    busy.send_command("EVAL", "while true do end", 0)
    fleet.processes[-1].says("BUSY")
    due = time.time() + 3
    until(lambda: time.time() > due)
    server.client.script_kill()
    fleet.flag("go")
    assert (gated.result(30), orphan.result(30)) == (None, 2)


def test_work_resumes_after_redis_has_been_loading(servers, fleets):
    server = servers(
        "key-load-delay 1000", "loading-process-events-interval-bytes 1024", "rdbcompression no"
    )
    fleet = fleets(server.url)
    worker = fleet.worker()
    gated = fleet.task("echo", delay=2)
    server.client.execute_command("DEBUG", "POPULATE", 3000, "filler", 100)
    server.client.execute_command("DEBUG", "RELOAD")
    assert gated.result(30) is None
    assert "loading" in worker.log.lower()


def test_a_primary_that_becomes_a_replica_charges_no_task(fleet, server):
    worker = fleet.worker()
    task = fleet.task("hold")
    in_state(task, "in_progress")
    server.client.replicaof("127.0.0.1", free_port())
    fleet.flag("go")
    worker.says("read only replica")
    with pytest.raises(rtq.Unavailable):
        rtq.App(server.url).command.enqueue(["true"])
    server.client.replicaof("NO", "ONE")
    assert (task.result(30), fleet.task("echo", 2).result(30)) == (1, 2)
    assert outcomes(task) == ["completed"]


def test_flushing_scripts_again_and_again_troubles_nobody(fleet, server):
    worker = fleet.worker()
    for n in range(60):
        task = fleet.task("aecho", n)
        server.client.script_flush()
        assert task.result(30) == n
    assert "Redis" not in worker.log.partition(" is ready")[2]


def test_a_worker_that_must_exit_with_results_unrecorded_says_so(fleet, proxy):
    worker = fleet.worker("--url", proxy.url, "--grace", 0)
    fleet.started(fleet.task("hold"))
    proxy.refusing = True
    proxy.cut()
    assert worker.stop() == 2
    assert "went unrecorded" in worker.log
