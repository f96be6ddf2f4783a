"""Undos in the Lua: their bounds, and how they meet purges and retention."""

from rtq._store import actions, work
from tests.support import audit, tries, writes
from tests.support.meter import measure


def booked(rig, count, **options):
    task = rig.add(**options)
    claim = rig.one(task)
    for first in range(0, count, 25):
        names = [f"s{n}" for n in range(first, min(first + 25, count))]
        pairs = [(tries.start(name), tries.result(name, name, rig.other)) for name in names]
        writes.send(rig, claim, *(write for pair in pairs for write in pair))
    return task, claim


def run_undo(rig):
    claim = rig.one()
    (argument,) = rig.app.get(claim.id.decode()).info().args
    rig.complete(claim)
    return argument


def test_a_thousand_undos_cost_each_script_what_three_do(real_rig, server):
    rig, costs = real_rig, []
    for count in 3, 1000:
        task, claim = booked(rig, count)
        with measure(server) as cost:
            rig.fail(claim, fatal=1)
            assert [run_undo(rig), run_undo(rig)] == [f"s{count - 1}", f"s{count - 2}"]
        costs.append(cost.commands)
        assert task.info().undos_left == count - 3
        run_undo(rig)
    assert costs[1] < costs[0] * 1.2


def test_a_purge_takes_effect_once_the_undos_have_ended(rig):
    task, claim = booked(rig, 2)
    rig.fail(claim, fatal=1)
    assert rig.run(actions.purge([task.id])) == {}
    rig.tidy()
    assert run_undo(rig) == "s1"
    assert task.info().undoing
    assert run_undo(rig) == "s0"
    assert not audit.keys(rig.link, f"*:{task.id}")


def test_undos_outlast_trimming_and_retention(rig):
    task, claim = booked(rig, 3)
    task.cancel()
    rig.fail(claim)
    # A task whose newest child is its undo counts as failed work, which is never trimmed.
    rig.add(after=task, on_parent_failure="run").cancel()
    audit.ask(rig.link, "HSET", f"{rig.link.prefix}meta", "keep_bytes", "1")
    for seconds in 1, 400 * 86_400:
        rig.advance(seconds)
        rig.tidy()
        assert task.info().trimmed
    rig.join()
    assert [run_undo(rig) for _ in range(3)] == ["s2", "s1", "s0"]


def test_a_failed_undo_is_announced_and_keeps_its_task(rig):
    task, claim = booked(rig, 1)
    task.cancel()
    rig.fail(claim)
    undo = task.info().undoing
    rig.fail(rig.one(), fatal=1)
    assert [event.subject for event in rig.events("task_failed")] == [undo]
    rig.advance(2 * 86_400)
    rig.tidy()
    assert task.steps()[0].undo_task == undo


def test_a_repeated_write_owes_one_undo(rig):
    task, claim = booked(rig, 0)
    batch = writes.batch(rig, claim, tries.start("s"), tries.result("s", "s", rig.other))
    for _ in range(2):
        rig.run(work.update(batch))
    assert task.info().undos_left == 1
