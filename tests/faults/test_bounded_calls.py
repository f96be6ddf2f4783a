"""No script's work grows with the backlog. Work is counted in commands, not timed."""

import pytest

from rtq._store import actions, fleet, work
from rtq._store.listing import Listing
from tests.support import writes
from tests.support.rig import ids

pytestmark = pytest.mark.slow

MANY, SOME = 20_000, 3000
# At about two microseconds each, and as much again in Lua.
MAX_COMMANDS = 2500


@pytest.fixture
def rig(real_rig, server):
    """`rig.costs` has the number of commands that each script call ran."""
    rig, send = real_rig, real_rig.link._connections.send
    rig.costs = []

    def commands():
        return server.client.info("stats")["total_commands_processed"]

    def counted(batch):
        before = commands()
        try:
            return send(batch)
        finally:
            rig.costs.append(commands() - before)

    rig.link._connections.send = counted
    yield rig
    assert max(rig.costs) < MAX_COMMANDS


def counts_when_propagated(rig):
    while rig.exchange().next_in == 0:
        pass
    return rig.app.counts()


def test_many_tasks_due_at_once(rig):
    rig.add_many(MANY, delay=600)
    rig.advance(600)
    assert counts_when_propagated(rig)["ready"] == MANY


@pytest.mark.parametrize(("ending", "state"), [("complete", "ready"), ("kill", "failed")])
def test_many_children_of_one_parent(rig, ending, state):
    parent = rig.add()
    rig.add_many(MANY, after=parent)
    rig.complete(rig.one()) if ending == "complete" else rig.kill(parent)
    assert counts_when_propagated(rig)[state] >= MANY


def test_many_followups_and_a_join_on_half_of_them(rig):
    rig.add(max_followups=MANY + 1)
    parts = [rig.job.prepare() for _ in range(MANY)]
    rig.complete(rig.one(), then=[*parts, rig.job.using(after=parts[::2]).prepare()])
    counts = counts_when_propagated(rig)
    assert (counts["ready"], counts["pending"]) == (MANY, 1)


def test_many_orphans(rig):
    rig.add_many(MANY // 2, needs="llm")
    assert len(rig.claim(MANY)) == MANY // 2
    rig.advance(31)
    while rig.reap():
        pass
    assert rig.app.counts()["ready"] == MANY // 2


def test_a_large_cancel_and_purge(rig):
    everything = ids(rig.add_many(MANY))
    assert rig.run(actions.cancel(everything)) == rig.run(actions.purge(everything)) == {}
    assert sum(rig.app.counts().values()) == 0


def spawner_of_many(rig, count):
    """Its claim, and its subtasks. The last is after all the others."""
    rig.add(id="spawner", max_followups=count, max_steps=2 * count)
    claim, parts = rig.one(), [rig.job.prepare() for _ in range(count - 1)]
    subtasks = writes.spawn_all(rig, claim, [*parts, rig.job.using(after=parts).prepare()])
    counts_when_propagated(rig)
    return claim, subtasks


def counts_of(run):
    return {state: count for state, count in run.info().counts.items() if count}


def test_cancelling_and_retrying_a_large_run(rig):
    claim, _ = spawner_of_many(rig, SOME)
    writes.suspend(rig, claim, writes.receive("r", "go"))
    run = rig.app.get_run("spawner")
    assert run.cancel()
    assert counts_of(run) == {"cancelled": SOME + 1}
    run.retry()
    assert counts_of(run) == {"ready": SOME, "pending": 1}


@pytest.mark.parametrize("ending", ["complete", "fail"])
def test_a_spawner_of_many_subtasks_ends(rig, ending):
    claim, _ = spawner_of_many(rig, SOME)
    rig.complete(claim) if ending == "complete" else rig.fail(claim, fatal=1)
    assert counts_when_propagated(rig)["cancelled"] == (SOME if ending == "fail" else 0)
    if ending == "fail":
        rig.app.get("spawner").retry()
        assert rig.app.counts()["ready"] == SOME


def test_many_waiters_on_one_task(rig):
    awaited = rig.add(delay="1h")
    rig.add_many(SOME)
    while claims := rig.claim(64):
        wait = writes.wait_for("w", [awaited.id])
        rig.run(work.update([each for c in claims for each in writes.batch(rig, c, wait)]))
        rig.exchange(ended=[(claim, writes.suspension()) for claim in claims])
    assert rig.app.counts()["pending"] == SOME + 1
    awaited.cancel()
    assert rig.app.counts()["ready"] == SOME


def test_many_waits_for_one_signal(rig):
    task = rig.add()
    writes.suspend(rig, rig.one(), *(writes.receive(f"r{n}", "go") for n in range(SOME // 4)))
    task.send("go")
    assert task.info().state == "ready"


def test_a_retry_from_the_first_of_many_steps(rig):
    claim, subtasks = spawner_of_many(rig, SOME // 2)
    for start in range(0, SOME // 2, 100):
        writes.send(rig, claim, *(writes.step(f"step{start + n}") for n in range(100)))
    rig.fail(claim, fatal=1)
    spawner = rig.app.get("spawner")
    spawner.retry(from_step=f"spawn-{subtasks[0].id}")
    assert (spawner.info().state, spawner.steps()) == ("ready", [])
    assert rig.app.counts()["cancelled"] == SOME // 2


@pytest.mark.parametrize("blocked_by", ["gate", "breaker", "names"])
def test_a_claim_costs_the_same_behind_blocked_tasks(rig, blocked_by):
    def cost_of_a_claim():
        task = rig.add()
        rig.one(task)
        return rig.costs[-1]

    rig.app.breaker("llm").open("1h")
    alone = cost_of_a_claim()
    if blocked_by == "names":
        rig.app.enqueue_many(
            [rig.job.using(needs=["llm", f"repo:{n}"]).prepare() for n in range(2000)]
        )
    else:
        rig.add_many(MANY, **({"delay": "1h"} if blocked_by == "gate" else {"needs": "llm"}))
    assert rig.claim() == []
    assert cost_of_a_claim() <= alone + 3


def test_status_and_a_page_cost_the_same_with_more_tasks(rig):
    def cost_after(count):
        rig.add_many(count)
        rig.add_many(count, delay="1h")
        start = len(rig.costs)
        rig.run(fleet.snapshot())
        for state in ("pending", "ready"):
            assert len(rig.run(Listing([state]).next_page(50))) == 50
        return sum(rig.costs[start:])

    small = cost_after(1000)
    assert cost_after(MANY) <= small
