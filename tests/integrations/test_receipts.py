"""The receipts in Redis that keep a row of an outbox from making two tasks."""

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
