"""Enqueues, signals and answers wait for a replica by default."""

import asyncio
import signal
from types import SimpleNamespace

import pytest

import rtq
from rtq._connections import address, replicas
from rtq._connections.link import Link
from tests.support import writes
from tests.support.rig import Rig
from tests.support.topologies import await_replication, replica_of


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(replicas, "monotonic", lambda: clock.now)
    return clock


def enqueue(app):
    return app.command.enqueue(["true"])


def aenqueue(app):
    return asyncio.run(app.command.aenqueue(["true"]))


def waits(server):
    return server.client.info("commandstats").get("cmdstat_wait", {}).get("calls", 0)


@pytest.mark.slow
@pytest.mark.parametrize("send", [enqueue, aenqueue])
def test_a_stalled_replica_is_awaited_once_and_then_skipped_for_30_s(
    servers, server, clock, caplog, send
):
    replica = replica_of(servers, server)
    replica.process.send_signal(signal.SIGSTOP)
    app, before = rtq.App(server.url), waits(server)
    send(app)  # Even the first write of a process waits.
    assert "none answered within 1000 ms" in caplog.text
    for clock.now in (0, 15, 29.9):
        send(app)
    assert (waits(server) - before, len(caplog.records)) == (1, 1)

    replica.process.send_signal(signal.SIGCONT)
    await_replication(server)
    clock.now, before = 30, waits(server)
    send(app)
    assert (waits(server) - before, app.counts()["ready"]) == (1, 5)


def test_enqueues_signals_and_answers_carry_their_wait_and_reads_do_not(
    servers, server, impostor, run_cli, monkeypatch
):
    monkeypatch.setattr(replicas, "_WAIT_MS", 2500)  # A busy machine may stall the replica.
    replica = replica_of(servers, server)
    app = rtq.App(impostor.url)
    task = enqueue(app)
    for write in (lambda: enqueue(app), lambda: aenqueue(app), lambda: task.send("news", 1)):
        impostor.round_trips.clear()
        write()
        assert impostor.round_trips == [["FCALL", "SET", "WAIT"]]
    assert rtq.App(replica.url).counts()["ready"] == 3
    before = waits(server)
    run_cli("send", task.id, "news", "2", "--url", server.url)
    app.counts()
    assert waits(server) - before == 1


def test_only_the_start_of_a_step_with_once_waits(servers, server, monkeypatch):
    monkeypatch.setattr(replicas, "_WAIT_MS", 2500)
    replica = replica_of(servers, server)
    rig = Rig(Link(address.parse(server.url), "default"))
    claim = rig.one(task := rig.add())
    before = waits(server)
    rig.write(claim, writes.start("model", cost=1))
    assert waits(server) == before
    rig.write(claim, writes.start("pay", once=1))
    assert (waits(server) - before, len(rtq.App(replica.url).get(task.id).steps())) == (1, 1)
    rig.link.close()


def test_a_crowd_shares_its_waits_and_each_call_gets_its_own_reply(servers, server):
    replica_of(servers, server)
    app, before = rtq.App(server.url), waits(server)

    async def crowd():
        calls = (app.command.using(id=f"t{n}").aenqueue(["true"]) for n in range(600))
        return await asyncio.gather(*calls, app.acounts())

    *tasks, counts = asyncio.run(crowd())
    assert [task.id for task in tasks] == [f"t{n}" for n in range(600)]
    assert "ready" in counts
    assert 0 < waits(server) - before < 30


@pytest.mark.parametrize("send", [enqueue, aenqueue])
def test_with_no_replica_an_enqueue_is_one_round_trip_and_a_new_replica_is_noticed(
    servers, server, impostor, clock, send
):
    app = rtq.App(impostor.url)
    send(app)
    impostor.round_trips.clear()
    for clock.now in (0, 60, 60, 120):
        send(app)
    assert impostor.round_trips == [["FCALL"], ["FCALL", "INFO"], ["FCALL"], ["FCALL", "INFO"]]
    replica_of(servers, server)
    clock.now += 1
    send(app)
    assert "WAIT" in impostor.round_trips[-1]


def test_once_the_replica_is_gone_nothing_waits(servers, server, clock):
    replica = replica_of(servers, server)
    app = rtq.App(f"{server.url}?socket_timeout=1")
    enqueue(app)
    replica.kill()
    server.client.client_kill_filter(_type="replica")
    clock.now = 100
    enqueue(app)
    clock.now, before = 200, waits(server)
    enqueue(app)
    assert waits(server) == before


def test_wait_replicas_0_never_waits_and_1_always_does(servers, server, impostor):
    with pytest.raises(rtq.NotReplicated, match="0 of 1"):
        enqueue(rtq.App(f"{server.url}?wait_replicas=1&socket_timeout=1"))
    replica_of(servers, server)
    enqueue(rtq.App(f"{impostor.url}?wait_replicas=0"))
    assert {name for names in impostor.round_trips for name in names} == {"FCALL"}


def test_a_refused_wait_fails_the_write_only_if_replicas_are_required(
    servers, server, impostor, caplog
):
    replica_of(servers, server)
    impostor.replies["WAIT"] = "-NOPERM this user has no permissions to run the 'wait' command"
    enqueue(rtq.App(impostor.url))
    assert "it refused WAIT (NOPERM" in caplog.text
    with pytest.raises(rtq.Misconfigured, match="ACL"):
        enqueue(rtq.App(f"{impostor.url}?wait_replicas=1"))


def test_a_wait_that_a_failover_ends_does_not_count_as_stored(servers, server, impostor):
    replica_of(servers, server)
    impostor.replies["WAIT"] = "-UNBLOCKED force unblock from blocking operation"
    app = rtq.App(impostor.url)
    app._client.link.patience = 0.1
    with pytest.raises(rtq.Unavailable, match="UNBLOCKED"):
        enqueue(app)


def test_a_refused_info_is_seldom_asked_for_again(impostor, clock):
    impostor.replies["INFO"] = "-NOPERM this user has no permissions to run the 'info' command"
    app = rtq.App(impostor.url)
    enqueue(app)
    clock.now = 60
    enqueue(app)
    assert impostor.round_trips[-1] == ["FCALL"]


def test_the_write_before_a_wait_may_be_refused_at_maxmemory(servers, server, impostor):
    replica_of(servers, server)
    task = enqueue(rtq.App(impostor.url))
    impostor.replies["SET"] = "-OOM command not allowed when used memory > 'maxmemory'."
    task.send("news", 1)
    assert task.info().unread_signals == 1
