"""Stored steps and waits, when calls are repeated or come in an awkward order."""

import pytest

from rtq._attempts.writes import Emit
from rtq._codec import values
from rtq._store import work
from tests.support import audit, writes
from tests.support.rig import ids


def test_a_repeated_wait_counts_an_ending_that_it_had_yet_to_hear_of(rig):
    first, second = rig.add_many(2, delay="1h")
    rig.add_many(200, after=first)  # Their turn comes before the waiter's.
    rig.advance(3600)
    waiter = rig.add()
    ending, other, claim = rig.claim(3)
    batch = writes.batch(rig, claim, writes.wait_for("both", ids([first, second])))
    rig.run(work.update(batch))
    rig.fail(ending, fatal=1)
    assert rig.run(work.update(batch))[0]["endings"] == [b"failed", b""]
    assert writes.suspend(rig, claim) == "pending"
    rig.complete(other)
    rig.tidy()
    assert waiter.info().state == "ready"


def test_a_second_look_at_many_tasks_counts_each_ending_once(rig):
    rig.add()
    first, second = rig.add_many(2, delay="1h")
    claim = rig.one()
    parts = [writes.wait_for("both", [task.id]) for task in (first, second)]
    writes.send(rig, claim, *parts, parts[0])
    second.cancel()
    assert writes.suspend(rig, claim, parts[1]) == "pending"


def test_a_repeated_batch_does_not_store_anew_what_it_forgot(rig):
    task = rig.add(max_steps=3)
    claim = rig.one()
    stored = writes.step("a"), writes.spawn("b", rig.job.prepare()), writes.timed_out("c")
    batch = writes.batch(rig, claim, *stored, writes.forget("c", "b", "a"))
    for _ in range(2):
        assert None not in rig.run(work.update(batch))
    assert [step.name for step in task.steps()] == ["a", "b"]


def test_signals_are_put_back_in_the_order_sent_whichever_wait_took_them(rig):
    task = rig.add()
    claim = rig.one()
    waits = [writes.receive(key, "go") for key in "abc"]
    writes.send(rig, claim, *waits)
    for n in range(4):
        task.send("go", n)
    writes.send(rig, claim, waits[1], waits[2], waits[0])
    rig.fail(claim, fatal=1)
    task.retry(from_step="a")
    writes.send(rig, rig.one(), *(writes.receive(key, "go") for key in "abcd"))
    assert [step.result.value for step in task.steps()] == [0, 1, 2, 3]


@pytest.mark.parametrize("count", [16, 17, 40])
def test_a_signal_wakes_the_last_open_one_of_many_waits_for_it(rig, count):
    task = rig.add()
    claim = rig.one()
    waits = [writes.receive(f"r{n}", "go") for n in range(count)]
    writes.send(rig, claim, *waits)
    writes.send(rig, claim, *(writes.timed_out(f"r{n}") for n in range(count - 1)))
    assert writes.suspend(rig, claim) == "pending"
    task.send("go")
    assert task.info().state == "ready"


def test_forgetting_an_earlier_attempts_wait_leaves_this_ones_progress(rig):
    task = rig.add()
    writes.suspend(rig, rig.one(), writes.receive("r", "go"))
    task.send("go")
    claim = rig.one()
    writes.send(rig, claim, writes.receive("r", "go"), writes.step("new"), writes.forget("r"))
    rig.outage(claim)
    assert task.info().deferrals == 0


def test_a_retry_from_a_step_gets_past_a_row_that_was_lost(rig):
    task = rig.add()
    claim = rig.one()
    writes.send(rig, claim, writes.step("a"), writes.step("b"))
    rig.fail(claim, fatal=1)
    audit.ask(rig.link, "HDEL", f"{rig.link.prefix}steps:{task.id}", "b")
    task.retry(from_step="a")
    assert (task.info().state, task.steps()) == ("ready", [])


def test_a_large_entry_pushes_thousands_of_small_ones_out_of_a_stream(real_rig):
    rig, small, large = real_rig, values.pack(1), values.pack("x" * 1_000_000)
    task = rig.add()
    claim = rig.one()
    rows = [work.Update(claim, Emit(each, total=n)) for n, each in enumerate([small] * 5000, 1)]
    rows += [work.Update(claim, Emit(large, total=n)) for n in range(5001, 5010)]
    for start in range(0, len(rows), 128):
        rig.run(work.update(rows[start : start + 128]))
    rig.complete(claim)
    assert [entry.kind for entry in task.stream()] == ["gap", *["emit"] * 8]
