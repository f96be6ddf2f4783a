"""Something else overwrites a task's keys. That costs the task at most, and never a worker."""

import itertools

import pytest

from rtq._store import clock, work
from rtq._store import fleet as store
from tests.support.audit import assert_consistent
from tests.support.waiting import in_state, until

PREFIX = "rtq:{default}:"
PARTS = "task payload result checkpoint output history notes staged staged_ids parents children"
FIELDS = """
    serial enqueued_at ready_at due_at not_before finished_at attempt failures deferrals outages
    max_failures max_deferrals backoff_ms max_backoff_ms timeout_ms stall_timeout_ms lease_ms
    max_followups followups heirs last_update spent budget lane token state index
"""
DAMAGES = [
    *(f"{part} is a stream" for part in [*PARTS.split(), "awaited", "broken", "heartbeat"]),
    *(f"{field} = {value}" for field in FIELDS.split() for value in ("junk", "1.5")),
]


def damage(server, id, how):
    name, verb, value = how.split(" ", 2)
    if verb == "=":
        server.client.hset(f"{PREFIX}task:{id}", name, value)
    else:
        key = f"{PREFIX}{name}:{id}"
        server.client.pipeline().delete(key).xadd(key, {"not": "rtq"}).execute()


def assert_unharmed(fleet, worker):
    """The worker comes to hold nothing, and can still work, tidy and leave."""
    link = fleet.app._client.link
    for _ in range(2):
        assert fleet.task("aecho", 1, priority=-100).result(30) == 1
        until(lambda: [each.busy for each in link.run(store.workers())] == [0])
        link.run(clock.advance(link.prefix, 40 * 86_400_000))
    until(lambda: not link.run(work.tidy()), every=0)
    assert worker.stop() == 0
    assert "ErrorReply" not in worker.log


@pytest.mark.slow
@pytest.mark.parametrize("waits_for", ["a worker", "its date", "its parent"])
def test_damage_to_a_waiting_task(server, fleet, waits_for):
    gate = fleet.task("noop", approval=True)
    options = {"a worker": {}, "its date": {"delay": "1h"}, "its parent": {"after": gate}}
    for how, fail in itertools.product(DAMAGES, [False, True]):
        id = f"{how} {fail}".replace(" ", "_")
        victim = fleet.task("noop", fail, id=id, **options[waits_for])
        fleet.task("noop", after=victim)
        damage(server, victim.id, how)
    link = fleet.app._client.link
    link.run(clock.advance(link.prefix, 3_600_000))
    worker = fleet.worker("--heartbeat-ttl", 3)
    gate.approve()
    assert_unharmed(fleet, worker)


@pytest.mark.slow
def test_damage_to_a_running_task(server, fleet):
    worker = fleet.worker("--concurrency", len(DAMAGES), "--heartbeat-ttl", 3)
    for how in DAMAGES:
        victim = fleet.task("ahold", id=how.replace(" ", "_"))
        in_state(victim, "in_progress")
        damage(server, victim.id, how)
    fleet.flag("go")
    assert_unharmed(fleet, worker)


@pytest.mark.slow
def test_damage_to_a_finished_task(server, fleet):
    worker = fleet.worker("--heartbeat-ttl", 3)
    for how in DAMAGES:
        victim = fleet.task("noop", id=how.replace(" ", "_"))
        victim.result(30)
        damage(server, victim.id, how)
    assert_unharmed(fleet, worker)


@pytest.mark.parametrize("how", ["task is a stream", "serial = junk"])
def test_a_reader_is_told_what_is_damaged_and_its_advice_works(server, real_rig, cli, how):
    victim, other = real_rig.add(id="victim"), real_rig.add()
    damage(server, victim.id, how)
    assert "overwritten task:victim" in cli("show", "victim", status=2).stderr
    assert "cancel or purge the task" in cli("list", status=2).stderr
    assert "has set that aside" in cli("cancel", "victim", status=2).stderr
    assert server.client.ttl(f"{PREFIX}damaged:task:victim") > 0
    assert other.id in cli("list").stdout
    assert real_rig.drain() == [other.id]
    assert [event.subject for event in real_rig.events("record_lost")] == ["victim"]
    assert_consistent(real_rig.link)


def test_a_producer_that_meets_damage_to_another_task_goes_on(server, real_rig, caplog):
    damage(server, real_rig.add(id="victim", delay=10).id, "serial = junk")
    real_rig.advance(10)  # The next enqueue opens its gate.
    assert real_rig.add().info().state == "ready"
    assert ["overwritten task:victim" in each for each in caplog.messages] == [True]
