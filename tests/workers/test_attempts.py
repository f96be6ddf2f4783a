"""Timeouts, cancels, and handlers that misbehave."""

import asyncio
import json

import pytest

import rtq
from tests.support.audit import ask
from tests.support.processes import children_of, state_of
from tests.support.waiting import finished, in_state, outcomes, until


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["bad", "abad"])
def test_each_kind_of_bad_ending_fails_alone_and_readably(fleet, handler):
    expected = {
        "exit": ("failures_exhausted", "SystemExit: 3"),
        "cancelled": ("failures_exhausted", "CancelledError"),
        "unprintable": ("failures_exhausted", "Unprintable: <its str() failed>"),
        "huge": ("failures_exhausted", "ValueError: \\udcffxxx"),
        "unencodable": ("fatal", "the result['handle'] is of type object"),
        "fatal": ("fatal", "Fatal: no point in retrying"),
        "truncated": ("fatal", "the stored payload is damaged"),
    }
    tasks = {how: fleet.task(handler, how) for how in [*expected, "fine"]}
    link = fleet.app._client.link
    ask(link, "SET", f"{link.prefix}payload:{tasks['truncated'].id}", b"\x92\x91\xa9trun")
    assert fleet.worker("--burst", "--concurrency", 3).wait(60) == 0
    for how, (reason, error) in expected.items():
        info = tasks[how].info()
        assert (info.reason, info.error[: len(error)]) == (reason, error)
    assert tasks["fine"].result() == "fine"
    huge = tasks["huge"].info().attempts[0]
    assert (len(huge.error), len(huge.traceback) <= 8000) == (1000, True)
    assert "in misbehave" in huge.traceback
    assert "_runner" not in huge.traceback


@pytest.mark.slow
def test_a_timeout_leaves_no_survivor_and_no_zombie(fleet):
    worker = fleet.worker("--concurrency", 4)
    tasks = fleet.tasks(20, "spawn_and_hang", timeout=1, max_failures=1)
    assert {finished(task, 90).attempts[0].outcome for task in tasks} == {"timeout"}
    pids = [int(pid) for line in fleet.ledger("spawned") for pid in (line[2], line[-1])]
    assert pids
    assert [pid for pid in pids if state_of(pid)] == []
    assert "zombie" not in map(state_of, children_of(worker.pid))


@pytest.mark.slow
def test_an_async_timeout_cancels_one_attempt_and_spares_its_neighbours(fleet):
    fleet.worker()
    neighbour, task = fleet.task("ahold"), fleet.task("ahold", timeout=0.5, max_failures=2)
    assert [a.outcome for a in finished(task).attempts] == ["timeout", "timeout"]
    assert len(fleet.ledger("end", task)) == 2
    fleet.flag("go")
    assert neighbour.result(30) == 1


@pytest.mark.slow
def test_an_async_attempt_that_will_not_stop_costs_its_process_after_the_grace(fleet):
    worker = fleet.worker("--grace", 4)
    finishing, endless = fleet.task("ahold", "early"), fleet.task("ahold", "late")
    stubborn = fleet.task("ignore_cancels", timeout=0.5, max_failures=1)
    worker.says("will not stop")
    fleet.flag("early")
    assert fleet.task("aecho", "new process").result(30) == "new process"
    assert finished(stubborn).attempts[0].outcome == "timeout"
    fleet.flag("late")
    assert (finishing.result(30), endless.result(30)) == (1, 2)
    assert outcomes(endless) == ["interrupted", "completed"]


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["hold", "ahold"])
def test_a_cancel_stops_the_attempt_without_waiting_for_a_heartbeat(fleet, handler):
    fleet.worker("--heartbeat-ttl", "10m")
    task = fleet.task(handler)
    in_state(task, "in_progress")
    task.cancel()
    assert [attempt.outcome for attempt in finished(task).attempts] == ["cancelled"]


@pytest.mark.slow
def test_a_worker_claims_no_more_than_its_slots_and_reuses_its_processes(fleet):
    tasks = fleet.tasks(12, "hold")
    fleet.worker("--concurrency", 3)
    until(lambda: fleet.app.counts()["in_progress"] == 3)
    assert (fleet.app.counts()["ready"], fleet.snapshot().workers[0].busy) == (9, 3)
    fleet.flag("go")
    assert [task.result(30) for task in tasks] == [1] * 12
    assert len({line[2] for line in fleet.ledger()}) == 3


@pytest.mark.slow
def test_waiting_for_a_result_does_not_poll(fleet, server):
    task = fleet.task("echo", b"\x00bytes")
    server.client.config_resetstat()
    with pytest.raises(TimeoutError, match="still ready"):
        task.result(timeout=2)
    assert server.client.info("commandstats")["cmdstat_fcall"]["calls"] <= 5
    fleet.worker(wait=False)
    assert task.result() == b"\x00bytes"


@pytest.mark.slow
def test_many_async_callers_share_a_few_connections_on_any_loop(fleet, server):
    async def call(n):
        return await (await fleet.handler("aecho").aenqueue(n)).aresult(60)

    async def crowd():
        return await asyncio.gather(*map(call, range(200)))

    fleet.worker()
    for _ in range(2):
        assert asyncio.run(crowd()) == list(range(200))
    assert server.client.info("stats")["total_connections_received"] < 100


def test_a_handler_by_name_has_the_published_options_and_signature(fleet):
    fleet.worker().stop()
    assert fleet.app.handler("call_llm").using(needs="db").enqueue().info().needs == ["db", "llm"]
    with pytest.raises(rtq.InvalidInput, match="too many positional"):
        fleet.app.handler("call_llm").enqueue(1)
    with pytest.raises(rtq.InvalidInput, match="did you mean 'call_llm'"):
        fleet.app.handler("call_lmm").enqueue()


@pytest.mark.slow
def test_logs_carry_the_task_and_its_text_stays_text(fleet):
    words = "hello\nERROR forged \x1b[31m"
    task = fleet.task("talk", words)
    (worker := fleet.worker("--burst")).wait(30)
    assert f"WARNING [talk {task.id} #1] hello\\nERROR forged \\x1b[31m\n" in worker.log
    task = fleet.task("talk", words)
    (worker := fleet.worker("--burst", "--log-format", "json")).wait(30)
    records = [json.loads(line) for line in worker.log.splitlines()]
    assert [r["order"] for r in records if "order" in r] == [5]
    assert [r["message"] for r in records if r.get("task_id") == task.id] == [words, "completed"]
