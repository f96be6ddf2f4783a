import pytest

import rtq
from rtq._attempts.reports import Report
from rtq._store import pauses
from tests.support.rig import ids, waits


def test_a_task_passes_through_every_state_and_keeps_its_result(rig):
    task = rig.job.enqueue("a", 1)
    assert (task.info().state, task.info().args) == ("ready", ["a", 1])
    claim = rig.one(task)
    assert task.info().state == "claimed"
    rig.exchange(started=[claim])
    assert task.info().state == "in_progress"
    assert rig.complete(claim, {"answer": 42}) == "completed"
    assert task.result(timeout=0) == {"answer": 42}
    (attempt,) = task.info().attempts
    assert (attempt.outcome, attempt.worker, attempt.error) == ("completed", "w", None)
    assert attempt.started_at <= attempt.ended_at
    assert rig.app.counts() == dict.fromkeys(rtq.State, 0) | {"completed": 1}


def test_priority_comes_first_then_enqueue_order_across_handlers_and_needs(rig):
    handlers = [rig.job, rig.other, rig.job.using(needs="llm")]
    calls = [handlers[i % 3].using(priority=i % 5 - 2).prepare() for i in range(45)]
    rig.app.enqueue_many(calls)
    assert ids(rig.claim()) == ids(sorted(calls, key=lambda c: -c._template.options["priority"]))


def test_enqueue_order_holds_in_a_large_batch_at_each_extreme_priority(real_rig):
    low, high = real_rig.add_many(1000, priority=-100), real_rig.add_many(1000, priority=100)
    assert ids(real_rig.claim(2000)) == ids(high + low)


def test_a_task_that_became_ready_earlier_goes_first(rig):
    late, early = rig.add(delay=20), rig.add(delay=10)
    rig.advance(25)
    fresh = rig.add()
    assert ids(rig.claim()) == ids([early, late, fresh])


def test_tasks_behind_one_gate_keep_their_enqueue_order(rig):
    tasks = rig.add_many(30, delay=10)
    rig.advance(11)
    assert ids(rig.claim()) == ids(tasks)


def test_a_gate_never_opens_early_and_tells_the_worker_when_to_return(rig):
    task = rig.add(delay=100)
    rig.advance(70)
    reply = rig.exchange(10)
    assert (reply.claims, waits(task)) == ([], [("date", None)])
    assert 0 < reply.next_in <= 30
    rig.advance(30)
    rig.one(task)


def test_queues_rotate_whatever_their_priorities(rig):
    rig.join(queues=["a", "b"])
    rig.add_many(10, queue="a", priority=100)
    rig.add_many(10, queue="b")
    assert [rig.one().lane[:1] for _ in range(4)] == [b"a", b"b", b"a", b"b"]
    assert sorted(claim.lane[:1] for claim in rig.claim(6)) == [b"a"] * 3 + [b"b"] * 3


def test_a_worker_claims_only_what_it_has_a_handler_for(rig):
    rig.join(handlers=["job"])
    foreign, own = rig.other.using(priority=9).enqueue(), rig.add()
    assert ids(rig.claim()) == [own.id]
    assert waits(foreign) == [("no_worker", "other")]
    rig.join("new")
    assert waits(foreign) == [("slot", "default")]
    assert ids(rig.claim(worker="new")) == [foreign.id]


def test_a_paused_queue_yields_nothing_until_resumed(rig):
    task = rig.add()
    assert rig.run(pauses.change("queue", "default", True))
    assert (rig.claim(), waits(task)) == ([], [("paused", "default")])
    rig.run(pauses.change("queue", "default", False))
    rig.one(task)


def test_enqueueing_an_id_that_exists_changes_nothing(rig):
    first = rig.job.using(id="x").enqueue(1)
    assert rig.job.using(id="x", priority=5).enqueue(2) == first
    assert (first.info().args, first.info().priority, len(rig.claim())) == ([1], 0, 1)


def test_a_repeated_round_returns_its_claims_and_makes_no_more(rig):
    rig.add_many(6)
    first = rig.exchange(2, round=50)
    assert rig.exchange(4, round=50).claims == first.claims
    assert rig.exchange(2, round=49).claims == []
    assert rig.app.counts()["claimed"] == 2


def test_a_repeated_ending_is_charged_once(rig):
    task = rig.add()
    claim = rig.one()
    assert rig.fail(claim) == rig.fail(claim) == "ready"
    assert (task.info().failures, len(task.info().attempts)) == (1, 1)


def test_a_stale_token_can_write_nothing(rig):
    task = rig.add(needs="llm")
    old = rig.one()
    rig.advance(31)
    assert rig.reap() == [task.id]
    new = rig.one()
    before = task.info()
    assert rig.beat(old).must_stop == [0]
    for update in [
        ("checkpoint", b"\x01"),
        ("spend", "1", 1),
        ("progress", "hi"),
        ("healthy", "llm"),
    ]:
        assert not rig.update(old, *update)
    assert rig.outage(old, retry_after_ms=5000) == "stale"
    assert rig.complete(old, "old", then=[rig.job.prepare()]) == "stale"
    assert (task.info(), rig.app.breaker("llm").state) == (before, "closed")
    rig.complete(new, "new")
    assert (task.result(), rig.claim()) == ("new", [])


def test_one_call_claims_a_bounded_number_of_bytes(rig):
    rig.app.enqueue_many([rig.job.prepare(b"x" * 1_000_000) for _ in range(5)])
    reply = rig.exchange(5)
    assert (len(reply.claims), reply.next_in) == (3, 0)


def test_endings_that_do_not_fit_in_a_step_are_left_for_the_next(real_rig):
    parents = real_rig.add_many(3)
    for parent in parents:
        real_rig.add_many(40, after=parent)
    ended = [(claim, Report("completed", b"")) for claim in real_rig.claim(3)]
    assert len(real_rig.exchange(ended=ended).states) == 2
    assert real_rig.app.counts()["ready"] == 80


@pytest.mark.parametrize("state", list(rtq.State))
def test_list_finds_the_tasks_of_each_state(rig, state):
    tasks = {}
    for name in ("completed", "failed", "in_progress", "claimed"):
        tasks[name], claim = rig.add(), rig.one()
        match name:
            case "completed":
                rig.complete(claim)
            case "failed":
                rig.fail(claim, fatal=1)
            case "in_progress":
                rig.exchange(started=[claim])
    tasks |= {"pending": rig.add(delay=60), "ready": rig.add(), "cancelled": rig.add()}
    tasks["cancelled"].cancel()
    assert ids(rig.app.list(state=state)) == [tasks[state].id]
    assert ids(rig.app.list(state=state, queue="default", name="job")) == [tasks[state].id]
    assert ids(rig.app.list(state=state, name="other")) == []


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"delay": 60}])
def test_list_misses_nothing_while_the_listed_tasks_are_removed(real_rig, options):
    tasks = real_rig.add_many(1200, **options)
    seen = [i.id for i in real_rig.app.list() if real_rig.app.get(i.id).cancel()]
    assert seen == ids(tasks)
    assert sorted(ids(real_rig.app.list(state="cancelled"))) == sorted(seen)
