"""How calls share connections, and that a program is left with none that it cannot use."""

import asyncio
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

import rtq
from rtq._connections import address
from rtq._connections.link import Link
from rtq._connections.ops import RawCommand, Script, Sleep
from rtq._maintenance.alarm import Alarm
from rtq._maintenance.retrying_store import RetryingStore
from tests.support.topologies import Sentinels
from tests.support.waiting import until


def ask(*command):
    return (yield RawCommand(command))


@pytest.fixture
def link(server):
    return Link(address.parse(server.url), "default")


def others_connected(server):
    return server.client.info("clients")["connected_clients"] - 1


@pytest.mark.slow
def test_a_crowd_of_async_calls_all_succeed_however_long_they_queue(server):
    app = rtq.App(f"{server.url}?socket_timeout=1")

    async def crowd():
        tasks = await asyncio.gather(*(app.command.aenqueue(["true"]) for _ in range(5000)))
        waits = asyncio.gather(*(task.aresult() for task in tasks), return_exceptions=True)
        await asyncio.gather(*(task.acancel() for task in tasks))
        return await waits

    assert {type(outcome) for outcome in asyncio.run(crowd())} == {rtq.TaskCancelled}
    assert app.counts()["cancelled"] == 5000
    assert server.client.info("stats")["total_connections_received"] < 20


def test_a_crowd_learns_of_an_outage_at_once_and_not_a_few_at_a_time(server):
    link = Link(address.parse(f"{server.url}?socket_timeout=0.2"), "default")
    server.process.send_signal(signal.SIGSTOP)

    async def crowd():
        calls = (link.arun(ask("PING")) for _ in range(2000))
        return await asyncio.gather(*calls, return_exceptions=True)

    errors = asyncio.run(crowd())
    assert {type(error) for error in errors} == {rtq.Unavailable}
    assert sum("not sent" in str(error) for error in errors) > 1500


def test_a_cancelled_call_leaves_the_others_their_own_replies(link):
    async def crowd():
        calls = [asyncio.create_task(link.arun(ask("ECHO", n))) for n in range(600)]
        await calls[0]
        for call in calls[1::2]:
            call.cancel()
        return await asyncio.gather(*calls[::2])

    assert asyncio.run(crowd()) == [b"%d" % n for n in range(0, 600, 2)]


@pytest.mark.slow
def test_a_silent_connection_gets_one_more_try_on_a_new_one(proxy):
    # Finding out that the connection is silent uses up all of this link's patience.
    link = Link(address.parse(f"{proxy.url}?socket_timeout=1"), "default", patience=1)

    async def twice():
        await link.arun(ask("PING"))
        proxy.swallow()
        return await link.arun(ask("PING"))

    assert asyncio.run(twice()) == link.run(ask("PING")) == b"PONG"
    proxy.swallow()
    assert link.run(ask("PING")) == b"PONG"


def test_a_dedicated_store_waits_behind_no_other_call(server):
    async def overtake():
        store = RetryingStore(address.parse(f"{server.url}?socket_timeout=60"), "default", 30)
        own = store.dedicated()
        crowd = asyncio.gather(*(store.run(lambda: ask("BLPOP", "gate", 0)) for _ in range(1000)))
        while not server.client.info("clients")["blocked_clients"]:
            await asyncio.sleep(0.01)
        await own.run(lambda: ask("RPUSH", "gate", *range(1000)))
        return len(await crowd)

    assert asyncio.run(overtake()) == 1000


def test_threads_never_wait_for_each_other_and_leave_few_connections(server):
    link = Link(address.parse(f"{server.url}?socket_timeout=60"), "default")
    crowd = [threading.Thread(target=link.run, args=(ask("BLPOP", "gate", 0),)) for _ in range(50)]
    for thread in crowd:
        thread.start()
    until(lambda: server.client.info("clients")["blocked_clients"] == 50)
    link.run(ask("RPUSH", "gate", *range(50)))
    for thread in crowd:
        thread.join()
    until(lambda: others_connected(server) == 32)


def test_a_hint_reaches_only_its_audience_and_topic(link, server):
    async def listen():
        mine, of_other_topic, of_others = Alarm(), Alarm(), Alarm()
        with mine.on_hint(link, "revoked", "worker:a"), of_others.on_hint(link, "revoked"):
            await mine.sleep(60)  # Each rings once as it subscribes.
            await of_others.sleep(60)
            with of_other_topic.on_hint(link, "stop", "worker:a"):
                server.client.spublish(f"{link.prefix}hints:worker:a", "other\nrevoked")
                await asyncio.wait_for(mine.sleep(60), 30)
        return [alarm._rung.is_set() for alarm in (of_other_topic, of_others)]

    assert asyncio.run(listen()) == [False, False]


def test_an_op_or_a_script_call_can_sleep_and_the_loop_goes_on(link, monkeypatch):
    def call(run):
        yield Sleep(0.05)
        return (yield RawCommand(("ECHO", run.script)))

    def op():
        began = time.monotonic()
        yield Sleep(0.05)
        return (yield Script("name")), time.monotonic() - began >= 0.099

    def sleep_long():
        yield Sleep(3600)

    async def beside_a_sleeper():
        sleeper = asyncio.create_task(link.arun(sleep_long()))
        return await link.arun(op()), sleeper.done()

    monkeypatch.setattr(link._scripts, "call", call)
    assert link.run(op()) == (b"name", True)
    assert asyncio.run(beside_a_sleeper()) == ((b"name", True), False)


def test_connections_are_kept_alive(link):
    connection = link._connections.take()
    assert connection._socket.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def in_a_thread(app):
    thread = threading.Thread(target=app.counts)
    thread.start()
    thread.join()


def in_a_loop(app):
    asyncio.run(app.acounts())


def in_a_loop_closed_by_hand(app):
    loop = asyncio.new_event_loop()
    loop.run_until_complete(app.acounts())
    loop.close()


def in_a_loop_that_is_dropped(app):
    asyncio.new_event_loop().run_until_complete(app.acounts())


def in_a_loop_dropped_during_a_wait(app):
    loop = asyncio.new_event_loop()
    waiting = loop.create_task(app.get("waits").aresult())
    while not app._client.link._hints.get("results") or not waiting._fut_waiter:
        loop.run_until_complete(app.acounts())


def in_an_app_that_is_dropped(app):
    with suppress(TimeoutError):
        rtq.App(app._client.url).get("waits").result(0.01)


def in_a_fork(app):
    if not (pid := os.fork()):
        try:
            os._exit(asyncio.run(app.acounts()) != app.counts())
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kind", ["single", "sentinel"])
def test_nothing_is_left_of_threads_loops_forks_and_apps_that_are_gone(servers, kind):
    topology = Sentinels(servers) if kind == "sentinel" else None
    server = topology.primary if topology else servers()
    threads = set(threading.enumerate())

    def left():
        gc.collect()
        clients = server.client.client_list()
        ours = [c for c in clients if c["flags"] != "S" and not c["name"].startswith("sentinel")]
        return len(ours) - 1, {thread.name for thread in set(threading.enumerate()) - threads}

    app = rtq.App((topology or server).url)
    app.command.using(id="waits").enqueue(["true"])
    for call in (
        *(in_a_thread, in_a_loop, in_a_loop_closed_by_hand, in_a_loop_that_is_dropped),
        *(in_a_loop_dropped_during_a_wait, in_an_app_that_is_dropped, in_a_fork),
    ):
        for _ in range(2 if topology else 10):
            call(app)
    app.counts()
    until(lambda: left() == (1, {"rtq-sentinel"} if topology else set()), every=0.3)
    del app
    until(lambda: left() == (0, set()), every=0.3)


def test_a_forked_child_does_not_hold_its_parents_connections_open(server):
    program = """if True:
        import asyncio, os, sys, rtq
        app = rtq.App(sys.argv[1])
        app.counts(), asyncio.run(app.acounts()), app.counts()
        if not os.fork():
            sys.stdin.read()
    """
    argv = [sys.executable, "-X", "dev", "-c", program, server.url]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        assert parent.wait(30) == 0
        until(lambda: others_connected(server) == 0)
        parent.stdin.close()
        assert parent.stderr.read() == b""
