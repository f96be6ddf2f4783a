"""Which blobs are deleted, and when."""

import pytest

import rtq
from rtq._codec.vault import Vault
from rtq._connections.ops import RawCommand
from rtq._store import blob_sweep, clock, stored
from tests.support.slot_moves import before_each_scan, slot_mover
from tests.support.topologies import Cluster
from tests.support.waiting import until
from tests.values.fleets import client, waits_for, worker
from tests.values.stores import blobs_in, new_key, noise

DAY_MS = 86_400_000


@pytest.fixture
def app(server, store):
    return rtq.App(server.url, blobs=store.url)


def enqueue(app, **options):
    return app.handler("job").using(queue="q", **options).enqueue(noise(40_000))


def sweep(app):
    link = app._client.link
    return link.run(blob_sweep.sweep_if_due(link.prefix))


def move_clock(app, days):
    link = app._client.link
    link.run(clock.advance(link.prefix, days * DAY_MS))


def sweep_daily(app, days):
    """Returns how many blobs each day's sweep deleted."""
    deleted = []
    for _ in range(days):
        deleted.append(sweep(app))
        assert sweep(app) == 0
        move_clock(app, 1)
    return deleted


def test_a_blob_goes_seven_days_after_its_last_reference(app, server, store):
    kept, dropped = enqueue(app), enqueue(app)
    enqueue(app, id=kept.id)  # Its blob never gets a reference, as after a crash.
    assert sweep_daily(app, 9) == [0] * 7 + [1, 0]
    key = f"rtq:{{default}}:payload:{dropped.id}"
    backup = server.client.getdel(key)
    assert sweep_daily(app, 7) == [0] * 7
    server.client.set(key, backup)
    assert sweep_daily(app, 2) == [0, 0]
    assert dropped.info().args == [noise(40_000)]
    server.client.delete(key)
    assert sweep_daily(app, 8) == [0] * 7 + [1]
    assert len(blobs_in(store)) == 1
    assert kept.info().args == [noise(40_000)]


def copy_of(server, servers):
    """Another Redis, as if restored from a backup of this one."""
    copy = servers()
    for key in server.client.scan_iter():
        copy.client.restore(key, 0, server.client.dump(key))
    return copy


def test_a_copy_of_redis_and_its_original_spare_each_others_blobs(server, servers, folder):
    original = rtq.App(server.url, blobs=folder.url)
    shared, garbage = enqueue(original), enqueue(original)
    server.client.delete(f"rtq:{{default}}:payload:{garbage.id}")
    other = copy_of(server, servers)
    copy = rtq.App(other.url, blobs=folder.url)
    other.client.delete(f"rtq:{{default}}:payload:{shared.id}")
    tasks = [shared, enqueue(original), enqueue(copy)]
    assert sum(sum(sweep_daily(each, 1)) for _ in range(10) for each in (copy, original)) == 1
    assert [each.info().args for each in tasks] == [[noise(40_000)]] * 3


def test_a_backup_that_is_restored_after_six_days_keeps_its_blobs(server, servers, folder):
    app = rtq.App(server.url, blobs=folder.url)
    task = enqueue(app)
    restored = rtq.App(copy_of(server, servers).url, blobs=folder.url)
    server.client.delete(f"rtq:{{default}}:payload:{task.id}")
    assert sweep_daily(app, 7) == [0] * 7
    move_clock(restored, 7)
    assert sweep_daily(restored, 9) == [0] * 9
    assert restored.get(task.id).info().args == [noise(40_000)]


def test_a_wrong_clock_loses_no_blob_and_stops_no_sweep(server, folder):
    app = rtq.App(server.url, blobs=folder.url)
    task = enqueue(app)
    enqueue(app, id=task.id)
    move_clock(app, 3650)
    assert sweep(app) == 0
    move_clock(app, -3650)
    assert sweep_daily(app, 8) == [0] * 7 + [1]
    move_clock(app, 3650)
    assert sweep_daily(app, 2) == [0, 0]
    assert task.info().args == [noise(40_000)]


@pytest.mark.slow
def test_a_search_of_a_node_that_has_lost_the_slot_is_not_believed(servers, folder):
    cluster = Cluster(servers)
    app = rtq.App(cluster.url, blobs=folder.url)
    task, link = enqueue(app, tenant="acme"), app._client.link
    with pytest.raises(rtq.Unavailable, match="missed keys"):
        link.run(before_each_scan(blob_sweep.erase(link.prefix, "acme"), slot_mover(cluster)))
    assert sweep_daily(app, 8) == [0] * 8
    assert task.info().args == [noise(40_000)]
    assert app.erase(tenant="acme")["blobs"] == 1


def test_a_damaged_record_only_begins_the_wait_anew(server, folder):
    app = rtq.App(server.url, blobs=folder.url)
    enqueue(app, id=enqueue(app).id)
    assert sweep_daily(app, 7) == [0] * 7
    (record,) = (name for name in folder.contents() if name.endswith("/unused"))
    folder.write(record, b"cut short")
    assert sweep_daily(app, 8) == [0] * 7 + [1]


def test_a_sweep_touches_nothing_that_is_not_its_own(app, server, store):
    enqueue(rtq.App(server.url, namespace="other", blobs=store.url))
    others = blobs_in(store)
    enqueue(app)
    (own,) = blobs_in(store) - others
    for name in ("notes.txt", f"{own}.bak", f"{own[:32]}x{own[32:]}"):
        store.write(name, b"someone else's")
    before = store.contents()
    server.client.flushall()
    assert sweep_daily(app, 9) == [0] * 9
    server.client.hset("rtq:{default}:meta", "blob_folder", own[:32])
    assert sum(sweep_daily(app, 9)) == 1
    assert before.keys() - store.contents().keys() == {own}


def test_a_reference_is_found_in_any_key(rig, folder):
    rig.link.vault = Vault.of(folder.url)
    found = rig.run(stored.store([noise(40_000)] * 8))
    many = [f"item {number}" for number in range(100)]
    commands = [
        ("SET", b"before" + found[0] + found[1]),
        ("HSET", *many, "field", found[2]),
        ("RPUSH", found[3], *many, found[4]),
        ("SADD", *many, found[5]),
        ("ZADD", *(part for each in [*many, found[6]] for part in (1, each))),
    ]

    def send(*command):
        yield RawCommand(command)

    for name, *args in commands:
        rig.run(send(name, f"{rig.link.prefix}new:{name}", *args))
    assert sum(sweep_daily(rig.app, 9)) == 1
    assert all(map(rig.link.vault.load, found[:7]))
    for key in (f"new:{name}" for name, *_ in commands):
        rig.run(send("DEL", rig.link.prefix + key))


def test_erase_deletes_a_tenants_blobs_at_once(app, server, store):
    other, task = enqueue(app, tenant="other"), enqueue(app, tenant="acme")
    enqueue(app, tenant="acme", id=task.id)
    task.send("go", noise(40_000))
    call = app.handler("job").using(queue="q", tenant="acme").prepare(noise(40_000))
    app.schedules.put("daily", call, every="1d")
    assert len(blobs_in(store)) == 5
    with pytest.raises(rtq.Misconfigured, match="has no blob store"):
        rtq.App(server.url).erase(tenant="acme")
    app.erase(tenant="acme")
    assert len(blobs_in(store)) == 1
    assert other.info().args == [noise(40_000)]


def test_an_erasure_with_the_wrong_store_is_refused_and_changes_nothing(app, server, store, cli):
    task, wrong = enqueue(app, tenant="acme"), f"{store.url.rstrip('/')}/typo"
    cli("doctor", env={"RTQ_BLOBS": wrong}, status=None)  # That leaves empty folders there.
    for flag in "--dry-run", "--yes":
        refused = cli("erase", "--tenant", "acme", flag, env={"RTQ_BLOBS": wrong}, status=2)
        assert "typo has no file of this namespace" in refused.stderr
    assert task.info().args == [noise(40_000)]
    counted = cli("erase", "--tenant", "acme", "--dry-run", env={"RTQ_BLOBS": store.url})
    assert "and 1 blob." in counted.stdout


def test_a_store_whose_last_blob_has_gone_is_not_taken_for_the_wrong_one(app, store):
    enqueue(app, tenant="acme")
    assert [app.erase(tenant="acme")["blobs"] for _ in range(2)] == [1, 0]
    app._client.link.run(stored.store([noise(40_000)]))
    assert sum(sweep_daily(app, 9)) == 1
    assert (store.contents(), app.erase(tenant="acme")["blobs"]) == ({}, 0)


@pytest.mark.slow
def test_a_task_that_leaves_nothing_leaves_its_blob_to_a_sweep_or_an_erasure(fleet, folder):
    key = new_key()
    worker(fleet, key, blobs=folder.url)
    app = client(fleet, key, blobs=folder.url)
    for tenant in ("acme", "other"):
        app.handler("echo").using(keep=False, tenant=tenant).enqueue(noise(40_000))
    until(lambda: not list(app.list()))
    assert len(blobs_in(folder)) == 2  # No result was stored.
    assert app.erase(tenant="acme")["blobs"] == 1
    fleet.processes[0].stop()
    assert sum(sweep_daily(app, 9)) == 1
    assert folder.contents() == {}


@pytest.mark.slow
def test_all_that_a_tenant_stores_outlives_sweeps_and_not_an_erasure(fleet, folder):
    process = worker(fleet, blobs=folder.url)
    app = client(fleet, blobs=folder.url)
    task = app.handler("everything").using(tenant="acme", sequence="chat").enqueue("", 40_000)
    task.send("go")
    waits_for(task, "question")
    task.approve()
    task.result(30), app.get(f"{task.id}-next").result(30)
    with_undo = app.handler("everything").using(tenant="acme").enqueue("", 40_000)
    waits_for(with_undo, "signal")
    echo = app.handler("echo").using(tenant="acme")
    app.schedules.put("yearly", echo.prepare(noise(40_000)), every="365d")
    debounced = echo.using(unique="edits", debounce="100d")
    debounced.enqueue(noise(40_000))
    debounced.enqueue(noise(40_000, 1))
    process.stop()
    # Only the replaced arguments go, and the undo's of the task that completed.
    assert sum(sweep_daily(app, 9)) == 2
    assert len(blobs_in(folder)) >= 14
    worker(fleet, blobs=folder.url)
    app.erase(tenant="acme")
    assert folder.contents() == {}


@pytest.mark.slow
def test_workers_sweep(fleet, folder):
    app = client(fleet, blobs=folder.url)
    app._client.link.run(stored.store([noise(40_000)]))
    assert sweep_daily(app, 7) == [0] * 7
    worker(fleet, blobs=folder.url).says("deleted 1 blob")
    assert folder.contents() == {}
