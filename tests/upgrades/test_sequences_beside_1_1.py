"""A client of release 1.1 knows nothing of sequences, and acts on their tasks all the same."""

import pytest

from tests.support import audit, writes
from tests.support.rig import ids
from tests.upgrades.test_holds_beside_1_1 import old, rig  # noqa: F401

pytestmark = pytest.mark.slow


def test_its_retries_and_approvals_do_not_jump_the_line(rig, old):  # noqa: F811
    failed, running, waiting = rig.add_many(3, sequence="s", tenant="acme")
    unapproved = rig.add(sequence="s", tenant="acme", approval=True)
    rig.kill(failed)
    claim = rig.one(running)
    old("rig.app.get(ids[0]).retry(); rig.app.get(ids[1]).approve()", [failed, unapproved])
    assert rig.claim() == []
    rig.complete(claim)
    assert rig.drain() == ids([waiting, failed, unapproved])


def test_the_line_moves_on_after_its_cancels_and_purges(rig, old):  # noqa: F811
    done, first, second, last = rig.add_many(4, sequence="s")
    rig.complete(rig.one(done))
    code = "rig.run(actions.cancel(ids[1:])); assert not rig.run(actions.purge(ids[:2]))"
    old(code, [done, first, second])
    rig.tidy()
    assert rig.drain() == [last.id]
    old("assert not rig.run(actions.purge(ids))", [second, last])
    rig.advance(3601)
    rig.tidy()
    assert audit.keys(rig.link, "*sequence*") == set()


def test_its_answer_reaches_the_stream_and_it_sees_no_gap(rig, old):  # noqa: F811
    task = rig.add(sequence="s")
    writes.suspend(rig, rig.one(), writes.ask("Go?"))
    old("rig.app.get(ids[0]).approve('yes')", [task])
    rig.drain()
    assert [each.kind for each in task.stream()] == ["attempt", "question", "answer", "attempt"]
    old("assert [e.kind for e in rig.app.get(ids[0]).stream()] == ['attempt'] * 2", [task])
