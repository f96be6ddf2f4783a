"""Erasing a tenant leaves none of its text. Each of its names and values has "zebra" in it."""

import asyncio
import json
import os

import pytest

import rtq
from rtq._connections.ops import Script
from rtq._store import outbox
from rtq._store.erasure import Erasure
from tests.support import audit
from tests.support.waiting import until

TENANT = "zebra"
READ = {
    "string": ["GET"],
    "hash": ["HGETALL"],
    "list": ["LRANGE", 0, -1],
    "set": ["SMEMBERS"],
    "zset": ["ZRANGE", 0, -1],
    "stream": ["XRANGE", "-", "+"],
}


def keys_with(link, word):
    found = {}
    for key in audit.keys(link):
        command, *rest = READ[audit.ask(link, "TYPE", link.prefix + key)]
        value = str(audit.ask(link, command, link.prefix + key, *rest))
        if word in key + value:
            found[key] = value
    return found


def plant(app, sandbox, tenant, undone):
    """A tenant with tasks in every state, and with every kind of value and name."""

    def task(function, **options):
        handler = app.task(function, name=f"{function.__name__}{len(tenant)}", backoff=0)
        return handler.using(**options)

    def echo(text):
        return text

    def release(text):
        rtq.current().spawn(echo.prepare(text)).result()
        rtq.current().step("release", lambda: undone.append(text))

    def agent(text):
        ctx = rtq.current()
        print(text)
        ctx.progress(text)
        ctx.emit(text)
        ctx.checkpoint(text)
        ctx.step(text, str, text, cost=1, undo=release)
        ctx.spawn(echo.prepare(text)).result()
        ctx.ask(text, about=text)

    def chat(text):
        rtq.current().sequence.save(text)
        rtq.current().emit(text)

    def fail(text):
        raise ValueError(text)

    def down(text):
        raise rtq.Outage(text)

    echo, release = task(echo), task(release)
    own = {"tenant": tenant, "headers": {tenant: tenant}}
    needs = [f"tenant:{tenant}"]
    app.set_limits(needs[0], rate="100/day", budget="50/month")
    asking = task(agent, id=f"{tenant}-agent", needs=needs, **own).enqueue(tenant)
    asking.send(tenant, tenant, key=tenant)
    task(chat, sequence=f"{tenant}-chat", **own).enqueue(tenant)
    failed = task(fail, id=f"{tenant}-failed", needs=["shared"], **own).enqueue(tenant)
    echo.using(after=failed, **own).enqueue(tenant)
    echo.using(after=asking, id=f"{tenant}-child", **own).enqueue(tenant)
    task(down, needs=[f"crm:{tenant}"], **own).enqueue(tenant)
    for _ in range(2):
        echo.using(unique=tenant, debounce="1h", id=f"{tenant}-edit{_}", **own).enqueue(tenant)
    for name in "kept", "deleted":
        app.schedules.put(f"{tenant}-{name}", echo.using(**own).prepare(tenant), every="1h")
        app.schedules.pause(f"{tenant}-{name}")
    app.schedules.delete(f"{tenant}-deleted")
    sandbox.drain()
    failed.retry(note=tenant)
    app.breaker(f"crm:{tenant}").open("1h")
    sandbox.drain()


@pytest.mark.slow
def test_nothing_of_the_tenant_is_left_and_nothing_of_another_goes(app, sandbox):
    link, undone = app._client.link, []
    app.resource("tenant:*", concurrency=5)
    for tenant in TENANT, "ox-9":
        plant(app, sandbox, tenant, undone)
    assert app.sequence("zebra-chat").info().state == TENANT
    others = keys_with(link, "ox-9").keys()
    with pytest.raises(rtq.InvalidState, match="only drain"):
        app.erase(tenant=TENANT)
    sandbox.drain()
    removed = asyncio.run(app.aerase(tenant=TENANT))
    assert (undone, removed["sequences"], keys_with(link, TENANT)) == ([TENANT], 1, {})
    # That breaker had counted both tenants' errors in one row.
    assert others - keys_with(link, "ox-9").keys() <= {"breaker:shared", "worker:sandbox"}
    assert sum(row.spent for row in app.usage()) == 2
    assert set(app.erase(tenant=TENANT).values()) == {0}
    audit.assert_consistent(link)


@pytest.mark.parametrize("is_in_its_run", [True, False])
def test_another_task_loses_its_copy_and_takes_no_wrong_value(app, sandbox, is_in_its_run):
    secret = app.task(name="secret")(lambda: TENANT).using(tenant=TENANT, id="s")
    if not is_in_its_run:
        secret.enqueue()

    @app.task(max_failures=1)
    def collect():
        ctx = rtq.current()
        ctx.spawn(secret.prepare()).result()
        ctx.receive("go")

    task = collect.enqueue()
    sandbox.drain()
    assert "steps" in str([*keys_with(app._client.link, TENANT)])
    assert app.erase(tenant=TENANT)["tasks"] == 1
    assert keys_with(app._client.link, TENANT) == {}
    task.send("go")
    sandbox.drain()
    assert "TaskNotFound" in task.info().error
    audit.assert_consistent(app._client.link)


def test_it_waits_for_a_running_attempt(real_rig):
    rig = real_rig
    task = rig.job.using(tenant=TENANT).enqueue(TENANT)
    claim = rig.one(task)
    with pytest.raises(TimeoutError, match=f"waits for 1 task, such as {task.id}"):
        rig.app.erase(tenant=TENANT, timeout=0)
    rig.complete(claim, TENANT)
    assert rig.app.erase(tenant=TENANT)["tasks"] == 1
    assert keys_with(rig.link, TENANT) == {}


def interrupted(op, scripts):
    """Run an operation until it has made so many changes. Returns whether it came to its end."""
    reply = None
    while scripts:
        try:
            request = op.send(reply)
        except StopIteration:
            return True
        reply = yield request
        scripts -= isinstance(request, Script) and request.script.startswith(("erase", "change"))
    return False


@pytest.mark.slow
def test_an_erasure_goes_on_from_wherever_it_was_interrupted(real_rig):
    rig, job = real_rig, real_rig.job.using(tenant=TENANT)
    for scripts in range(1, 30):
        first = job.using(id="zebra-1").enqueue(TENANT)
        rig.app.enqueue_many([job.using(after=first).prepare() for _ in range(100)])
        rig.app.schedules.put("zebra-daily", job.prepare(TENANT), every="400d")
        row = job.using(id="zebra-row").prepare()
        rig.run(outbox.send(f"row{scripts}", row, rig.run(outbox.read_receipts([f"row{scripts}"]))))
        ended = rig.run(interrupted(Erasure(rig.link.prefix, TENANT, "ann", 5).run(), scripts))
        rig.app.erase(tenant=TENANT)
        assert keys_with(rig.link, TENANT) == {}
        audit.assert_consistent(rig.link)
        if ended:
            break
    assert ended
    assert len(audit.keys(rig.link, "receipt:*")) == scripts


@pytest.mark.parametrize("others", [0, 600])
def test_deleted_events_leave_no_bytes_and_the_others_keep_their_ids(real_rig, server, others):
    rig, key = real_rig, f"{real_rig.link.prefix}events"
    server.client.config_set("rdbcompression", "no")
    server.client.delete(key)
    rig.job.using(tenant=TENANT).enqueue().cancel()
    server.client.xadd(key, {"kind": "task_failed", "subject": "a", "at": 1, "tenant": TENANT})
    kept = [
        server.client.xadd(key, {"kind": "task_failed", "subject": n, "at": 1})
        for n in range(others)
    ]
    rig.app.erase(tenant=TENANT)
    server.client.save()
    assert TENANT.encode() not in (server.folder / "dump.rdb").read_bytes()
    assert [id for id, _ in server.client.xrange(key)] == kept
    assert not audit.keys(rig.link, "events_copy")


def test_its_blobs_go_at_once(server, tmp_path):
    app = rtq.App(server.url, blobs=(folder := tmp_path / "blobs").as_uri())
    job = app.task(name="job")(lambda text: None)
    kept = job.using(tenant="ox").enqueue(text := os.urandom(100_000))
    own = job.using(tenant=TENANT, unique="edit", debounce="1h")
    for _ in range(2):  # Nothing refers to the first one's blob any more.
        own.enqueue(text)
    app.schedules.put("daily", own.prepare(text), every="1d")
    assert app.erase(tenant=TENANT) == {"tasks": 1, "schedules": 1, "sequences": 0, "blobs": 3}
    assert sum(path.is_file() and path.name != "unused" for path in folder.rglob("*")) == 1
    assert kept.info().args == [text]


def test_the_cli_counts_and_asks_first(real_rig, cli):
    real_rig.add_many(3, tenant=TENANT)
    counted = " ".join(cli("erase", "--tenant", TENANT, "--dry-run").stdout.split())
    assert "has 3 tasks, 0 schedules" in counted
    assert f"namespace {real_rig.link.namespace} at {real_rig.link.address}" in counted
    cli("erase", "--tenant", TENANT, input="n\n", status=1)
    assert "pass --yes" in cli("erase", "--tenant", TENANT, status=2).stderr
    assert json.loads(cli("erase", "--tenant", TENANT, "--yes", "--json").stdout)["tasks"] == 3


@pytest.mark.slow
def test_a_real_workers_attempt_is_stopped_first(fleet):
    fleet.worker()
    task = fleet.task("ahold", tenant=TENANT, id="zebra-1")
    fleet.started(task)
    assert fleet.app.erase(tenant=TENANT, timeout=60)["tasks"] == 1
    until(lambda: keys_with(fleet.app._client.link, TENANT) == {})
