"""Calls that are repeated after a lost reply, or that come in the middle of other work."""

import pytest

import rtq
from rtq._connections.ops import Script
from rtq._store import actions, fleet
from tests.support.rig import ids, waits


def test_a_parent_that_is_purged_before_it_is_linked_is_kept_for_its_join(rig):
    parents = rig.add_many(300)
    for n, claim in enumerate(rig.claim(300)):
        rig.complete(claim, n)
    join = rig.add(after=parents)
    assert parents[-1].id not in join.info().parents
    assert rig.run(actions.purge([parents[-1].id])) == {}
    claim = rig.one(join)
    assert (join.info().parents, parents[-1].result()) == (ids(parents), 299)
    rig.complete(claim)
    rig.tidy()
    with pytest.raises(rtq.TaskNotFound):
        parents[-1].info()


def test_a_batch_that_is_resent_after_its_keys_holder_has_finished_answers_as_before(rig):
    holder = rig.add(unique="key")
    call = rig.job.using(unique="key").prepare()
    batch = [call, rig.job.using(after=call).prepare()]
    first = rig.app.enqueue_many(batch)
    rig.complete(rig.one(holder))
    counts = rig.app.counts()
    assert (rig.app.enqueue_many(batch), rig.app.counts()) == (first, counts)
    assert (first[0], first[1].info().parents) == (holder, [holder.id])


def twice(op, between=lambda: None):
    """`op`, with the first reply to each of its scripts lost."""
    try:
        request = next(op)
        while True:
            if isinstance(request, Script):
                yield request
                between()
            request = op.send((yield request))
    except StopIteration as done:
        return done.value


@pytest.mark.parametrize("action", ["purge", "retry", "approve", "cancel"])
def test_an_action_whose_reply_was_lost_answers_as_before(rig, action):
    task = rig.add(approval=True)
    if action in ("purge", "retry"):
        task.cancel()
    refusals = rig.run(twice(getattr(actions, action)([task.id, "nobody"])))
    assert list(refusals) == ["nobody"]
    states = {"purge": [], "retry": ["pending"], "approve": ["ready"], "cancel": ["cancelled"]}
    assert [info.state for info in rig.app.list()] == states[action]


@pytest.mark.parametrize("how", ["approve", "retry", "release", "requeue"])
def test_a_task_does_not_overtake_one_whose_gate_has_passed(rig, how):
    first = rig.add()
    claim = rig.one(first)
    late = rig.add(after=first) if how == "release" else rig.add(approval=how == "approve")
    if how == "retry":
        late.cancel()
    elif how == "requeue":
        claim = rig.one(late)
    gated = rig.add(delay=10)
    rig.advance(11)
    {
        "approve": late.approve,
        "retry": late.retry,
        "release": lambda: rig.complete(claim),
        "requeue": lambda: rig.fail(claim),
    }[how]()
    assert ids(rig.claim()) == [gated.id, late.id]


def test_status_and_why_agree_on_what_a_probing_breaker_holds(rig):
    def held(tasks):
        (queue,) = rig.run(fleet.snapshot()).queues
        return queue.held["breaker"], sum(("breaker", "llm") in waits(task) for task in tasks)

    tasks = [rig.add(needs="llm"), rig.add(needs="llm"), rig.add(needs="llm", priority=1)]
    rig.app.breaker("llm").open(10)
    assert held(tasks) == (3, 3)
    rig.claim()
    rig.advance(11)
    assert (rig.app.breaker("llm").state, held(tasks)) == ("probing", (0, 0))
    (probe,) = rig.claim()
    assert held(tasks) == (2, 2)
    rig.complete(probe)
    assert held(tasks) == (0, 0)


def test_a_client_alone_gets_a_followup_whose_id_is_still_being_erased(real_rig):
    def begin_to_purge(id):
        yield Script("act", ["request", "purge", "", "", id])

    rig = real_rig
    origin = rig.add()
    claim = rig.one(origin)
    old = rig.add(id="again", after=rig.add_many(1000, delay="1h"))
    rig.tidy()
    old.cancel()
    rig.run(begin_to_purge("again"))
    rig.complete(claim, then=[rig.job.using(id="again").prepare()])
    assert rig.app.get("again").info().origin == origin.id
