"""A task with `keep=False` stores no result, and is erased once nothing needs it."""

import asyncio
import json

import pytest

import rtq
from rtq._attempts.reports import Report
from rtq._store import actions, enqueue
from tests.retention.test_erase import keys_with
from tests.support import audit
from tests.support.rig import ids

DONE = Report("completed", b"\x01")
ERASED = "has completed, and was erased because it had keep=False"


def is_erased(task):
    try:
        task.info()
    except rtq.TaskNotFound:
        return True
    return False


def later(rig, seconds):
    rig.advance(seconds)
    rig.tidy()


def test_only_the_id_is_left_and_the_metrics_count_the_task(rig):
    task = rig.add(keep=False, needs="llm", unique="key", id="job-1")
    assert task.info().keep is False
    assert rig.complete(rig.one(), "a result") == "completed"
    assert keys_with(rig.link, "job-1").keys() == {"dropped:given"}
    assert not any(rig.app.counts().values())
    assert audit.fields(rig.link, "metrics")["default attempts job completed"] == "1"
    assert rig.add(unique="key").info().state == "ready"


def test_what_a_handle_gives_afterwards(rig):
    task = rig.add(keep=False)
    rig.complete(rig.one(), "a result")
    assert (task.result(timeout=0), task.cancel()) == (None, False)
    for read in task.info, task.steps, lambda: [*task.stream()], rig.app.get_run(task.id).info:
        with pytest.raises(rtq.TaskNotFound, match=ERASED):
            read()
    for change in task.retry, task.approve, lambda: task.send("go"):
        with pytest.raises(rtq.InvalidState, match="completed"):
            change()


@pytest.mark.parametrize(("id", "seconds"), [(None, 300), ("given", 24 * 3600)])
def test_a_repeated_enqueue_changes_nothing_while_the_id_is_remembered(rig, id, seconds):
    call = rig.job.using(keep=False, id=id).prepare()
    rig.run(enqueue.enqueue([call]))
    rig.drain()
    later(rig, seconds - 30)
    rig.run(enqueue.enqueue([call, rig.other.using(id=call.id).prepare()]))
    assert rig.drain() == []
    later(rig, 31)
    assert "rare_flags" not in audit.fields(rig.link, "meta")
    rig.run(enqueue.enqueue([call]))
    assert rig.drain() == [call.id]


def test_given_ids_are_bounded_by_count_and_freed_by_a_purge(rig):
    rig.app.retention(count=2)
    rig.join()
    for id in "abcd":
        rig.add(keep=False, id=id)
        rig.drain()
        later(rig, 1)
    assert audit.members(rig.link, "dropped:given") == [*"abcd"]
    later(rig, 300)
    assert rig.run(actions.purge(["d"])) == {}
    for id in "abcd":
        rig.add(id=id)
    assert rig.drain() == [*"abd"]


def test_a_repeated_report_gets_the_same_answer_and_a_lost_claim_is_stale(rig):
    rig.join("lost")
    rig.add(keep=False)
    (lost,) = rig.claim(worker="lost")
    rig.advance(31)
    rig.reap()
    ended = [(rig.one(), DONE)]
    for _ in range(2):
        assert rig.exchange(round=1000, ended=ended).states == [b"completed "]
    rig.join("lost")
    assert rig.exchange(worker="lost", ended=[(lost, DONE)]).states == [b"stale"]
    assert audit.fields(rig.link, "metrics")["default attempts job completed"] == "1"


def test_a_repeated_signal_is_still_accepted(rig):
    task = rig.add(keep=False)
    task.send("go", key="first")
    rig.drain()
    task.send("go", key="first")
    with pytest.raises(rtq.InvalidState):
        task.send("go", key="second")


def test_failed_and_cancelled_tasks_stay(rig):
    failed, cancelled = rig.add_many(2, keep=False)
    rig.kill(failed)
    cancelled.cancel()
    later(rig, 3600)
    assert (failed.info().state, cancelled.info().state) == ("failed", "cancelled")
    failed.retry()
    rig.drain()
    assert audit.keys(rig.link, f"*:{failed.id}") == set()


def test_a_parent_stays_for_its_child_and_a_later_child_need_not_wait(rig):
    parent = rig.add(keep=False)
    child = rig.add(keep=False, after=parent)
    rig.complete(rig.one(parent), "a result")
    assert (parent.info().state, parent.info().result) == ("completed", None)
    rig.complete(rig.one(child))
    assert (is_erased(parent), is_erased(child)) == (True, True)
    late = rig.add(after=[parent, child])
    assert rig.drain() == [late.id]


def test_a_sequence_and_a_debounce_go_on(rig):
    line = rig.add_many(2, keep=False, sequence="chat")
    assert rig.drain() == ids(line)
    first = rig.add(keep=False, unique="key", debounce=1)
    rig.advance(2)
    running = rig.one(first)
    second = rig.add(keep=False, unique="key", debounce=1)
    rig.advance(2)
    assert rig.claim() == []
    rig.complete(running)
    assert rig.drain() == [second.id]
    assert audit.keys(rig.link, "task:*") == set()


def test_all_that_a_durable_handler_stored_goes_but_its_usage(app, sandbox):
    @app.task(keep=False, budget=5, tenant="acme")
    def agent(text) -> int:
        ctx = rtq.current()
        ctx.step("ask", lambda: text, cost=2)
        print(text)
        ctx.emit(text)
        ctx.checkpoint(text)
        ctx.receive("go")
        return object()  # It is not stored, so it need not be storable.

    task = agent.enqueue("zebra")
    sandbox.drain()
    task.send("go", "zebra")
    sandbox.drain()
    assert keys_with(sandbox._link, "zebra") == {}
    assert asyncio.run(task.aresult()) is None
    assert [each.spent for each in app.usage(tenant="acme")] == [2]


def test_a_reader_that_is_following_gets_the_whole_stream(app, sandbox):
    @app.task(keep=False)
    def talk():
        rtq.current().emit("first")
        rtq.current().sleep(1)
        rtq.current().emit("last")

    task = talk.enqueue()
    sandbox.drain()
    entries = task.stream()
    next(entries)
    sandbox.drain(skip_waits=True)
    assert [each.value for each in entries if each.kind == "emit"] == ["first", "last"]
    sandbox.advance("6m")
    assert is_erased(task)


def test_a_run_goes_five_minutes_after_its_end(app, sandbox):
    seen = []
    part = app.task(lambda: 42, name="part", keep=False)

    @app.task(keep=False)
    def whole():
        ctx = rtq.current()
        seen.append([ctx.spawn(each.prepare()).result() for each in (part, part.using(id="done"))])
        ctx.then(part.prepare())

    part.using(id="done").enqueue()
    task = whole.enqueue()
    sandbox.drain(check_replay=False)
    assert seen == [[None, None]]
    assert app.get_run(task.id).info().counts["completed"] == 3
    sandbox.advance("6m")
    assert [*app.list()] == []


def test_a_schedule_goes_on_ticking(app, sandbox):
    app.schedules.put("tick", app.task(lambda: None, name="tick", keep=False).prepare(), every="1m")
    for _ in range(3):
        sandbox.advance("1m")
        assert sandbox.drain() == 1
    assert ([*app.list()], app.schedules.get("tick").name) == ([], "tick")


def test_erasing_a_tenant_forgets_its_ids_and_no_others(app, sandbox):
    @app.task(keep=False, backoff=0)
    def job():
        assert rtq.current().attempt > 1

    for tenant in "zebra", "other":
        job.using(tenant=tenant, id=f"{tenant}-1", unique=tenant).enqueue().send("go")
        job.using(tenant=tenant, unique=tenant).enqueue()
    sandbox.drain()
    app.erase(tenant="zebra")
    assert keys_with(sandbox._link, "zebra") == {}
    assert audit.members(sandbox._link, "dropped:given") == ["other-1"]


@pytest.mark.slow
def test_the_cli_waits_for_a_task_that_a_worker_erases(cli, fleet):
    fleet.worker("--allow-commands")
    submitted = cli("submit", "--no-keep", "--id", "once", "--wait", "--", "true")
    assert "once completed, and stored no result" in submitted.stderr
    assert cli("wait", "once").stdout == "null\n"
    assert json.loads(cli("wait", "once", "--json").stdout)["state"] == "completed"
    assert ERASED in cli("wait", "--run", "once").stdout
    assert ERASED in cli("show", "once", status=2).stderr
    assert "existed already" in cli("submit", "--id", "once", "--", "true").stderr


@pytest.mark.slow
def test_lost_replies_repeat_no_effect_and_lose_no_ending(proxy, fleets):
    fleet = fleets(proxy.url)
    worker = fleet.worker()
    fleet.task("echo", 0).result(30)  # The Lua is loaded by now.
    for needles in [b"_enqueue"], [b"_exchange", b"first_success"]:
        proxy.drop_one_reply(*needles)
        task = fleet.task("aecho" if needles[1:] else "echo", 1, keep=False)
        assert task.result(30) is None
        assert (len(fleet.ledger(task=task)), is_erased(task)) == (1, True)
    assert worker.stop() == 0
    assert proxy.dropped == 2
    assert "its claim was lost" not in worker.log
