"""The order of a sequence, one script at a time."""

import pytest

import rtq
from rtq._attempts.reports import Report
from rtq._codec import values
from rtq._store import actions, sequences
from tests.support import audit
from tests.support.rig import ids, waits


def save(rig, claim, state):
    return rig.end(claim, Report("completed", b"", state=values.encode("state", state)))


def keys_of_sequences(rig):
    return audit.keys(rig.link, "*sequence*")


def test_tasks_run_one_at_a_time_whatever_their_handlers_and_priorities(rig):
    first = rig.add(sequence="s", priority=-5)
    second = rig.other.using(sequence="s", priority=100).enqueue()
    third, apart = rig.add(sequence="s"), rig.add(sequence="with a space")
    claims = rig.claim()
    assert ids(claims) == [apart.id, first.id]
    (wait,) = third.info().waiting_on
    assert (wait.kind, wait.subject, wait.tasks) == ("sequence", "s", [first.id, second.id])
    info = rig.app.sequence("s").info()
    assert (info.current, info.waiting, info.waiting_count) == (first.id, ids([second, third]), 2)
    reply = rig.exchange(10, ended=[(claims[1], Report("completed", b""))])
    assert ids(reply.claims) == [second.id]  # In the same round.


@pytest.mark.parametrize("delay", ["backoff", "deferral", "hold", "lost worker"])
def test_a_task_keeps_its_turn(rig, delay):
    first, second = rig.add(sequence="s", backoff="1m"), rig.add(sequence="s")
    claim = rig.one(first)
    if delay == "backoff":
        rig.fail(claim)
    elif delay == "deferral":
        rig.defer(claim, delay_ms=60_000)
    elif delay == "hold":
        rig.hold(claim)
    else:
        rig.advance(31)
        assert rig.reap() == [first.id]
    assert rig.claim() == []
    if delay == "hold":
        first.retry()
    rig.advance(100)
    assert rig.drain() == [first.id, second.id]


def test_a_task_joins_when_its_date_parents_and_approval_are_met(rig):
    parent = rig.add()
    dated, child = rig.add(sequence="s", delay=10), rig.add(sequence="s", after=parent)
    unapproved, plain = rig.add(sequence="s", approval=True), rig.add(sequence="s")
    assert rig.app.sequence("s").info().coming == ids([dated, child, unapproved])
    unapproved.approve()
    rig.complete(rig.one(parent))
    rig.advance(11)
    last = rig.add(sequence="s")
    assert rig.drain() == ids([plain, unapproved, child, dated, last])


def test_a_cancelled_task_keeps_its_turn_until_its_attempt_stops(rig):
    first, second = rig.add_many(2, sequence="s")
    claim = rig.one(first)
    first.cancel()
    assert rig.claim() == []
    assert save(rig, claim, "too late") == "cancelled"
    assert rig.drain() == [second.id]
    assert rig.app.sequence("s").info().state is None


def test_tasks_that_end_in_line_leave_it(rig):
    first, cancelled = rig.add_many(2, sequence="s")
    expiring, last = rig.add(sequence="s", expires=5), rig.add(sequence="s")
    cancelled.cancel()
    claim = rig.one(first)
    rig.advance(6)
    rig.complete(claim)
    assert rig.drain() == [last.id]
    assert expiring.info().reason == "expired"


@pytest.mark.parametrize("is_stopping", [False, True])
def test_a_retried_task_joins_the_back(rig, is_stopping):
    first, second, third = rig.add_many(3, sequence="s")
    claim = rig.one(first)
    if is_stopping:
        first.cancel()
        first.retry()
        assert rig.claim() == []
        rig.complete(claim)
    else:
        rig.fail(claim, fatal=1)
        first.retry()
    assert rig.drain() == ids([second, third, first])


def test_interrupt_cancels_what_has_joined(rig):
    running, *queued = rig.add_many(150, sequence="s")
    dated, claim = rig.add(sequence="s", delay="1h"), rig.one(running)
    call = rig.job.using(sequence="s", if_busy="interrupt").prepare()
    (new,) = rig.app.enqueue_many([call])
    assert rig.claim() == []
    after = rig.add(sequence="s")
    rig.app.enqueue_many([call])  # A duplicate interrupts nothing.
    rig.complete(claim)
    assert rig.drain() == [new.id, after.id]
    assert {task.info().state for task in [running, queued[0], queued[-1]]} == {"cancelled"}
    assert dated.info().state == "pending"


def test_interrupt_makes_the_new_task_ready_at_once(rig):
    rig.add(sequence="s")
    assert rig.add(sequence="s", if_busy="interrupt").info().state == "ready"


def test_reject_writes_nothing_unless_the_enqueue_is_a_duplicate(rig):
    rejecting = rig.job.using(sequence="s", if_busy="reject")
    first = rejecting.using(id="first", unique="u").enqueue()
    before = audit.keys(rig.link)
    with pytest.raises(rtq.InvalidState, match="the sequence 's' is busy"):
        rig.app.enqueue_many([rig.job.prepare(), rejecting.using(unique="v").prepare()])
    assert audit.keys(rig.link) == before
    assert rejecting.using(id="first").enqueue() == first == rejecting.using(unique="u").enqueue()
    rig.drain()
    assert rejecting.enqueue().info().state == "ready"


def test_a_rejected_follow_up_is_cancelled(rig):
    own, other = (rig.job.using(sequence=key, if_busy="reject").prepare() for key in "st")
    first = rig.add(sequence="s")
    rig.add(sequence="t", queue="elsewhere")
    rig.complete(rig.one(first), then=[own, other])
    assert rig.drain() == [own.id]
    assert "busy" in rig.app.get(other.id).info().actions[0].note


def test_cancel_reaches_every_unfinished_task_and_keeps_the_state(rig):
    rig.add(sequence="s")
    save(rig, rig.one(), [1])
    tasks = rig.add_many(70, sequence="s") + rig.add_many(70, sequence="s", delay="1h")
    sequence = rig.app.sequence("s")
    assert (sequence.cancel(), sequence.cancel()) == (True, False)
    assert rig.app.counts()["cancelled"] == len(tasks)
    assert (sequence.info().state, sequence.info().current) == ([1], None)


def test_delete_leaves_no_key_and_lets_no_attempt_save(rig):
    rig.add(sequence="s", tenant="acme")
    save(rig, rig.one(), [1])
    rig.add_many(2, sequence="s")
    claim, sequence = rig.one(), rig.app.sequence("s")
    assert sequence.delete()
    save(rig, claim, [1, 2])
    assert keys_of_sequences(rig) == set()
    assert (sequence.delete(), sequence.info()) == (False, rtq.SequenceInfo(key="s"))


def test_a_sequence_with_no_state_goes_with_its_last_task(rig):
    tasks = rig.add_many(2, sequence="s", tenant="acme")
    rig.kill(tasks[0])
    rig.drain()
    assert rig.run(actions.purge(ids(tasks))) == {}
    assert keys_of_sequences(rig) == set()


def test_a_state_outlasts_its_tasks_until_its_own_retention_ends(rig):
    rig.add(sequence="s", tenant="acme")
    save(rig, rig.one(), "kept")
    rig.advance(400 * 86_400)
    rig.tidy()
    assert sum(rig.app.counts().values()) == 0
    assert rig.app.sequence("s").info().state == "kept"
    assert rig.run(sequences.of_tenant("acme")) == (1, ["s"])
    rig.app.retention(sequences="30d")
    rig.join()
    rig.add(sequence="busy")
    save(rig, rig.one(), "in use")
    rig.add(sequence="busy", approval=True)
    rig.advance(31 * 86_400)
    rig.tidy()
    assert [rig.app.sequence(key).info().state for key in ("s", "busy")] == [None, "in use"]
    assert rig.run(sequences.of_tenant("acme")) == (0, [])


def test_a_lost_record_does_not_block_its_sequence(real_rig):
    rig = real_rig
    first, second = rig.add_many(2, sequence="s")
    audit.ask(rig.link, "DEL", f"{rig.link.prefix}task:{first.id}")
    assert waits(second) == [("sequence", "s")]
    rig.tidy()
    assert rig.drain() == [second.id]
