"""Large values, with and without a blob store."""

import asyncio
import base64
import json
import threading

import pytest

import rtq
from rtq._codec.blob_store import BlobStore
from rtq._codec.errors import BlobsUnavailable, ValueLost
from tests.support.processes import freeze, thaw
from tests.support.servers import free_port
from tests.support.waiting import finished, outcomes, until
from tests.values.fleets import APP, client, waits_for, worker
from tests.values.stores import blobs_in, noise

MIB = 2**20


@pytest.mark.parametrize("size", [900_000, pytest.param(12 * MIB, marks=pytest.mark.slow)])
def test_a_tool_may_return_an_image_with_no_store(app, sandbox, size):
    encoded = base64.b64encode(noise(size)).decode()

    @app.task
    def job():
        image = rtq.current().step("draw", lambda: encoded)
        rtq.current().sleep("1h")
        return image

    task = job.enqueue()
    sandbox.drain(skip_waits=True)
    assert task.result(0) == task.info().result == task.steps()[0].result == encoded


@pytest.mark.slow
def test_a_killed_agent_resumes_from_blobs_and_redis_holds_little(server, fleet, store):
    worker(fleet, blobs=store.url)
    task = client(fleet, blobs=store.url).handler("agent").enqueue(30, 200_000, die_at=20)
    waits_for(task, "signal")
    task.send("go")
    assert task.result(30) is True
    assert len(fleet.ledger("tool")) == len(blobs_in(store)) == 30
    assert server.client.memory_usage(f"rtq:{{default}}:steps:{task.id}", samples=0) < 30 * 2000


@pytest.mark.slow
def test_a_missing_or_altered_blob_fails_only_its_task(fleet, store):
    worker(fleet, blobs=store.url)
    agent, tasks = client(fleet, blobs=store.url).handler("agent"), []
    for spoil in (store.delete, lambda name: store.write(name, noise(40_000, 9)), str):
        before = blobs_in(store)
        tasks.append(agent.enqueue(1, 40_000))
        waits_for(tasks[-1], "signal")
        spoil(*blobs_in(store) - before)
    for task in tasks:
        task.send("go")
    missing, altered, sound = map(finished, tasks)
    assert (missing.reason, altered.reason, sound.result) == ("fatal", "fatal", True)
    assert "is missing from" in missing.error
    assert "has been altered" in altered.error
    assert "not loaded" in tasks[0].steps()[0].result
    tasks[0].retry(from_step="tool")
    tasks[0].send("go")
    assert tasks[0].result(30) is True


@pytest.mark.slow
def test_a_store_that_is_away_costs_no_result_and_no_failure(fleet, folder):
    worker(fleet, blobs=folder.url)
    app = client(fleet, blobs=folder.url)
    resuming = app.handler("agent").enqueue(1, 40_000)
    waits_for(resuming, "signal")
    away = folder.path.rename(folder.path.with_name("away"))
    folder.path.write_text("a file, where the folder should be")

    resuming.send("go")
    until(lambda: "outage" in outcomes(resuming))
    assert app.handler("store_one").enqueue(40_000).result(30) == 40_000
    hopeless = app.handler("store_one").using(timeout=1, max_failures=1).enqueue(17 * MIB)
    assert finished(hopeless).attempts[0].outcome == "timeout"
    huge = app.handler("store_one").enqueue(17 * MIB)
    until(lambda: fleet.ledger("tool", huge))

    folder.path.unlink()
    away.rename(folder.path)
    assert huge.result(30) == 17 * MIB
    assert len(fleet.ledger("tool", huge)) == 1
    until(lambda: app.breaker("rtq.blobs").reset() or resuming.info().finished_at, 60, every=0.5)
    assert (resuming.result(0), resuming.info().failures) == (True, 0)


@pytest.mark.slow
def test_a_silent_store_blocks_neither_the_event_loop_nor_the_lease(fleet, bucket, s3_server):
    fleet.worker("--heartbeat-ttl", 3, app=APP, env={"RTQ_BLOBS": bucket.url})
    ticker = fleet.app.handler("tick").enqueue(str(fleet.folder / "stop"))
    fleet.started(ticker)
    freeze(s3_server.process)
    try:
        task = fleet.app.handler("store_one").enqueue(40_000)
        assert fleet.started(task) == fleet.started(ticker)
        until(lambda: fleet.ledger("tool"))
        ticks, beat = len(fleet.ledger("tick")), task.info().heartbeat_at
        until(lambda: len(fleet.ledger("tick")) > ticks + 20 and task.info().heartbeat_at > beat)
        assert task.steps() == []
    finally:
        thaw(s3_server.process)
    assert (task.result(60), outcomes(task)) == (40_000, ["completed"])


@pytest.fixture
def reads(monkeypatch):
    """The paths that are read from any store."""
    paths, get = [], BlobStore.get
    monkeypatch.setattr(
        BlobStore, "get", lambda store, path: paths.append(path) or get(store, path)
    )
    return paths


def test_a_listing_loads_no_blob(server, folder, reads, cli, monkeypatch):
    monkeypatch.setenv("RTQ_BLOBS", folder.url)
    app, text = rtq.App(server.url), "x" * 40_000
    task = app.handler("job").using(queue="q").enqueue(text)
    assert [each.args for each in app.list()] == [["a blob of 39.1 KiB, not loaded"]]
    assert task.id in cli("list").stdout
    assert reads == []
    assert task.info().args == asyncio.run(task.ainfo()).args == [text]
    assert json.loads(cli("show", task.id, "--json").stdout)["args"] == [text]


def test_a_replay_loads_in_parallel_and_a_slow_blob_loses_no_race(folder, rtq_sandbox, monkeypatch):
    app, get, order = rtq.App(blobs=folder.url), BlobStore.get, []
    all_asked = threading.Barrier(4, timeout=20)

    def slow_get(store, path):
        all_asked.wait()
        return get(store, path)

    async def branch(name, size):
        await rtq.current().astep(name, noise, size)
        order.append(name)

    @app.task
    async def job():
        await asyncio.gather(branch("large", 40_000), branch("small", 1))
        for number in range(3):
            await rtq.current().astep("next", noise, 40_000, number)
        await rtq.current().asleep("1h")

    monkeypatch.setattr(BlobStore, "get", slow_get)
    sandbox, task = rtq_sandbox(app, check_replay=False), job.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.info().state, order) == ("completed", ["large", "small"] * 2)


@pytest.mark.parametrize("is_async", [False, True])
def test_parents_and_emits_in_blobs_arrive_whole_and_in_order(folder, rtq_sandbox, is_async):
    app = rtq.App(blobs=folder.url)
    emitted = [noise(40_000, n) if n % 3 else n for n in range(30)]

    @app.task
    def make(image):
        for each in emitted:
            rtq.current().emit(each)
        return image[::-1]

    def join():
        return [[each.args, each.result] for each in rtq.current().parents.values()]

    async def ajoin():
        return join()

    child = app.task(ajoin if is_async else join)
    sandbox, image = rtq_sandbox(app), noise(40_000)
    parent = make.enqueue(image)
    task = child.using(after=[parent]).enqueue()
    sandbox.drain()
    assert task.result(0) == [[[image], image[::-1]]]
    assert [each.value for each in parent.stream() if each.kind == "emit"] == emitted


def test_an_async_handler_gets_other_tasks_blobs_off_its_loop(folder, rtq_sandbox, reads):
    app = rtq.App(blobs=folder.url)

    @app.task
    def take(image): ...

    @app.task
    async def join():
        ctx = rtq.current()
        reads.clear()
        seen = [each.args for each in (*ctx.sequence.missed, *ctx.parents.values())]
        return seen.count([noise(40_000)]), len(reads)

    sandbox = rtq_sandbox(app)
    take.using(sequence="chat").enqueue(noise(40_000)).cancel()
    parents = [take.enqueue(noise(40_000) if at in (0, 69) else 0) for at in range(70)]
    task = join.using(sequence="chat", after=parents).enqueue()
    sandbox.drain()
    assert list(task.result(0)) == [3, 0]


def test_emits_wait_for_room_while_the_store_is_slow(folder, rtq_sandbox, monkeypatch):
    app, put, emitted, behind = rtq.App(blobs=folder.url), BlobStore.put, [], []

    def slow_put(*args):
        until(lambda: len(emitted) >= min(len(behind) + 3, 20), every=0.001)
        behind.append(len(emitted) - len(behind))
        put(*args)

    @app.task
    def job():
        for number in range(20):
            rtq.current().emit(noise(40_000, number))
            emitted.append(noise(40_000, number))

    monkeypatch.setattr("rtq._replay.uploads._MAX_QUEUED_BYTES", 100_000)
    monkeypatch.setattr(BlobStore, "put", slow_put)
    sandbox, task = rtq_sandbox(app, check_replay=False), job.enqueue()
    sandbox.drain()
    assert max(behind) == 3
    assert [each.value for each in task.stream() if each.kind == "emit"] == emitted


@pytest.mark.slow
def test_a_replay_finds_a_huge_spawn_by_its_bytes(folder, rtq_sandbox):
    app, ends = rtq.App(blobs=folder.url), [b"a", b"a", b"b"]

    @app.task
    def take(image): ...

    @app.task
    def job():
        ctx = rtq.current()
        ctx.spawn(take.prepare(bytes(17 * MIB) + ends.pop(0)))
        ctx.sleep("1h", name="first")
        ctx.sleep("1h", name="second")

    sandbox, task = rtq_sandbox(app, check_replay=False), job.enqueue()
    sandbox.drain(skip_waits=True)
    assert outcomes(task) == ["suspended", "suspended", "held"]
    assert "its payload differs" in waits_for(task, "fix").text


def test_doctor_tries_the_store_and_leaves_nothing(cli, store, monkeypatch, tmp_path):
    def finding(url, status):
        monkeypatch.setenv("RTQ_BLOBS", url)
        found = json.loads(cli("doctor", "--json", status=status).stdout)
        return next(each for each in found if each["check"] == "blobs")

    assert finding(store.url, 0)["level"] == "ok"
    assert store.contents() == {}
    (tmp_path / "file").touch()
    assert "cannot be used" in finding((tmp_path / "file" / "below").as_uri(), 1)["message"]


@pytest.mark.slow
def test_a_program_beside_rtq_dev_reads_its_blobs_unasked(fleets):
    fleet = fleets(f"redis://127.0.0.1:{free_port()}/0")
    fleet.start("dev", APP, "--url", fleet.url, "--dir", fleet.folder / "data").says(" is ready")
    assert fleet.app.handler("echo").enqueue(noise(40_000)).result(30) == noise(40_000)
    assert [each for each in (fleet.folder / "data/blobs").rglob("*") if each.is_file()]
    assert fleet.processes[0].stop() == 0


def test_an_empty_mount_point_is_a_store_that_is_away(tmp_path):
    store = BlobStore(tmp_path.as_uri())
    with pytest.raises(BlobsUnavailable):
        store.get("namespace/tenant/blob")
    store.put("namespace/other/blob", b"content")
    with pytest.raises(ValueLost):
        store.get("namespace/tenant/blob")
