"""The receipts in Redis that keep a row of an outbox from making two tasks."""

import pytest

import rtq
from rtq._store import clock, outbox


def test_a_sender_that_stalls_until_the_receipt_has_expired_is_refused(fleet):
    link, call = fleet.app._client.link, fleet.handler("ship").prepare()
    stalled = link.run(outbox.read_receipts(["row"]))
    assert link.run(outbox.send("row", call, stalled)) == call.id
    link.run(outbox.release(["row"]))

    another = fleet.handler("ship").prepare()  # As if the first task had been erased.
    link.run(clock.advance(link.prefix, 120_000))
    assert link.run(outbox.send("row", another, stalled)) == call.id
    link.run(clock.advance(link.prefix, 200_000))
    assert link.run(outbox.read_receipts(["row"])).task_ids == {}
    assert link.run(outbox.send("row", another, stalled)) is None
    assert [info.id for info in fleet.app.list()] == [call.id]


def send(rig, key, call, earlier=()):
    return rig.run(outbox.send(key, call, rig.run(outbox.read_receipts([key])), earlier))


def test_a_worker_that_has_already_read_a_replaced_row_sends_nothing(rig):
    old, new = (rig.job.using(unique="u", debounce="1d").prepare(each) for each in ("old", "new"))
    read_before = rig.run(outbox.read_receipts(["old"]))
    with pytest.raises(rtq.InvalidState, match="older rows"):
        send(rig, "new", new, ["old"] * (outbox.MAX_REPLACED + 1))
    send(rig, "new", new, ["old"])
    assert rig.run(outbox.send("old", old, read_before)) == new.id
    assert [info.args for info in rig.app.list()] == [["new"]]


def test_the_child_of_a_replaced_row_waits_for_the_task_that_replaced_it(rig):
    old, new = (rig.job.using(unique="u", debounce="1d").prepare(each) for each in ("old", "new"))
    send(rig, "new", new, ["old"])
    send(rig, "old", old)
    child = send(rig, "child", rig.job.using(after=old).prepare())
    assert rig.app.get(child).info().parents == [new.id]


def test_a_call_by_name_that_turns_debounce_off_is_never_replaced(rig):
    by_name = rig.app.handler("elsewhere").using(unique="u")
    assert outbox.debounce_key("default", by_name.prepare())
    assert not outbox.debounce_key("default", by_name.using(debounce=None).prepare())


def test_a_row_that_is_not_debounced_or_is_a_duplicate_replaces_none(rig):
    send(rig, "plain", rig.job.using(unique="u", id="taken").prepare(), ["old"])
    send(rig, "again", rig.job.using(unique="u", id="taken", debounce="1d").prepare(), ["old"])
    assert rig.run(outbox.read_receipts(["old"])).task_ids == {}


def test_a_row_that_its_sequence_rejects_is_stored_as_cancelled(rig):
    first, call = rig.add(sequence="s"), rig.job.using(sequence="s", if_busy="reject").prepare()
    assert send(rig, "row", call) == call.id
    rig.complete(rig.one(first))
    assert send(rig, "row", call) == call.id
    assert rig.app.get(call.id).info().state == "cancelled"


def test_a_row_that_is_sent_again_does_not_bring_back_debounced_arguments(rig):
    calls = [rig.job.using(unique="u", debounce="1d").prepare(each) for each in range(3)]
    assert {send(rig, f"row {at}", call) for at, call in enumerate(calls)} == {calls[0].id}
    rig.advance(7200)  # Longer than a plain enqueue's repeat is known.
    assert send(rig, "row 1", calls[1]) == calls[0].id
    assert rig.app.get(calls[0].id).info().args == [2]
