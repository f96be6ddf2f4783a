"""Durable handlers on real workers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.audit import assert_consistent
from tests.support.topologies import Cluster, Sentinels
from tests.support.waiting import finished, outcomes, until

AGENTS = "tests.support.agents:app"


def waits_for(task, kind):
    return until(lambda: [wait for wait in task.info().waiting_on if wait.kind == kind])[0]


def thoughts(fleet):
    return sorted(line[-1] for line in fleet.ledger("think"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [("agent", "single"), ("aagent", "single"), ("agent", "sentinel"), ("aagent", "cluster")],
)
def test_a_whole_run_survives_a_killed_worker(servers, fleets, name, kind):
    topology = {"single": servers, "sentinel": lambda: Sentinels(servers)}.get(
        kind, lambda: Cluster(servers)
    )()
    fleet = fleets(topology.url)
    doomed = fleet.worker("--heartbeat-ttl", 2, app=AGENTS)
    task = fleet.task(name, budget=10)
    task.send("hook", "early")
    with ThreadPoolExecutor() as pool:
        followed = pool.submit(list, task.stream())
        run = pool.submit(fleet.app.get_run(task.id).wait, 60)
        until(lambda: thoughts(fleet) == ["a", "b"])
        doomed.kill()
        doomed.wait()
        fleet.flag("go")
        fleet.worker(app=AGENTS)
        task.approve("yes", question=waits_for(task, "question").subject)

    assert task.result() == [["a", "b"], [0, 1, 2], "yes"]
    assert thoughts(fleet) == ["0", "1", "2", "a", "b", "b"]  # The kill cut one short.
    assert (run.result().state, run.result().spent) == ("completed", 6)
    assert (task.info().failures, task.info().deferrals) == (1, 0)
    entries = followed.result()
    assert [e.attempt for e in entries if e.kind == "attempt"] == [
        attempt.number for attempt in task.info().attempts
    ]
    assert [e.value for e in entries if e.kind == "emit"] == ["early"]
    printed = "".join(e.value for e in entries if e.kind == "output" and e.attempt > 1)
    assert printed == "planning\nWARNING agent: asking\n"
    assert_consistent(fleet.app._client.link)


def test_a_shutdown_after_a_new_step_is_free(fleet):
    worker = fleet.worker("--grace", 0, app=AGENTS)
    task = fleet.task("aagent", max_deferrals=0)
    until(lambda: thoughts(fleet) == ["a", "b"])
    assert worker.stop() == 0
    assert (task.info().state, outcomes(task)) == ("ready", ["interrupted"])


@pytest.mark.slow
def test_no_signal_is_lost_between_a_wait_and_its_suspension(fleet):
    for _ in range(2):
        fleet.worker("--log-level", "info", app=AGENTS)
    tasks = fleet.tasks(5, "collect", 60, max_deferrals=0)

    async def feed(task):
        for number in range(60):
            await task.asend("item", number)
            await asyncio.sleep(number % 7 / 1000)
        return await task.aresult(60)

    async def feed_all():
        return await asyncio.gather(*map(feed, tasks))

    assert asyncio.run(feed_all()) == [list(range(60))] * 5


def test_lost_replies_repeat_no_step_spawn_or_signal(server, proxy, fleets):
    fleet = fleets(proxy.url)
    fleet.flag("go")
    fleet.worker(app=AGENTS)
    seen = set()

    def drop_each_write_once(request):
        is_new = (b"_update" in request or b"_send" in request) and request not in seen
        seen.add(request)
        return is_new

    proxy.drop_reply_if = drop_each_write_once
    task = fleet.task("aagent")
    task.send("hook", "once")
    waits_for(task, "question")
    task.reject("no")
    assert task.result(60) == [["a", "b"], [0, 1, 2], "no"]
    assert (thoughts(fleet), task.info().spent) == (["0", "1", "2", "a", "b"], 5)
    assert [e.value for e in task.stream() if e.kind == "emit"] == ["once"]
    assert server.client.hget(f"rtq:{{default}}:task:{task.id}", "unread") == b"0"
    assert (proxy.dropped > 10, fleet.app.counts()["completed"]) == (True, 4)


def test_a_stream_is_live_whole_and_not_polled(fleet, server):
    fleet.worker(app=AGENTS)
    task = fleet.task("tokens", 30_000)

    async def follow():
        found = []
        async for entry in task.astream():
            if entry.value == "first":
                fleet.flag("go")
            elif entry.kind != "attempt":
                found.append(entry.value)
        return found

    assert asyncio.run(follow()) == list(range(30_000))
    assert server.client.info("commandstats")["cmdstat_fcall"]["calls"] < 3000


def test_neighbours_on_one_loop_each_get_their_own_output(fleet):
    worker = fleet.worker(app=AGENTS)
    for name, task in [(name, fleet.task("chatter", name)) for name in "abc"]:
        printed = "".join(e.value for e in task.stream() if e.kind == "output")
        assert printed == "".join(f"{name} {line}\n" for line in range(20))
    assert "c 19" in worker.log


def test_printing_is_no_progress(fleet):
    fleet.worker(app=AGENTS)
    task = fleet.task("stuck_but_logging", stall_timeout=0.5, max_failures=1)
    assert [attempt.outcome for attempt in finished(task).attempts] == ["stalled"]


def test_runs_and_streams_can_be_read_while_writes_are_refused(fleet, server, run_cli):
    worker, task = fleet.worker(app=AGENTS), fleet.task("tokens", 1)
    fleet.flag("go")
    task.result(30)
    worker.stop()
    server.client.config_set("min-replicas-to-write", 1)
    assert fleet.app.get_run(task.id).info().state == "completed"
    assert "first" in run_cli("stream", task.id, "--url", fleet.url).stdout
