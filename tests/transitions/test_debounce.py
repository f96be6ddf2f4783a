"""A burst of enqueues makes one task, with the last arguments."""

import itertools

import pytest

import rtq
from rtq._calls.calls import Call
from rtq._store import enqueue
from tests.support import audit
from tests.support.rig import waits


@pytest.fixture
def index(rig):
    return rig.job.using(unique="doc 7", debounce="100s")


def test_quick_edits_make_one_task_with_the_last_edit(rig, index):
    ids = set()
    for edit in range(24):
        ids.add((task := index.enqueue(edit)).id)
        rig.advance(30)
        assert rig.claim() == []
    rig.advance(71)
    assert (rig.drain(), task.info().args) == ([*ids], [23])


@pytest.mark.parametrize(("longest", "edits"), [(None, 12), ("200s", 3)])
def test_endless_edits_postpone_it_only_until_max_debounce(rig, index, longest, edits):
    for edit in range(edits):
        assert rig.claim() == []
        task = index.using(max_debounce=longest).enqueue(edit)
        rig.advance(90)
    rig.one(task)


def test_an_enqueue_after_the_claim_makes_a_task_that_waits_through_retries(rig, index):
    first = index.enqueue(1)
    rig.advance(101)
    claim = rig.one(first)
    second = index.enqueue(2)
    rig.fail(claim)
    assert index.enqueue(3).id == second.id != first.id
    rig.advance(101)
    assert waits(second) == [("parent", first.id)]
    rig.kill(first)
    with pytest.raises(rtq.InvalidState, match=f"unique key that task {second.id}"):
        first.retry()
    rig.one(second)
    assert (first.info().args, second.info().args) == ([1], [3])


def test_cancelling_the_waiting_task_lets_no_later_one_overlap(rig, index):
    first = index.enqueue(1)
    rig.advance(101)
    claim = rig.one(first)
    index.enqueue(2).cancel()
    third = index.enqueue(3)
    rig.advance(101)
    assert rig.claim() == []
    rig.complete(claim)
    rig.one(third)


@pytest.mark.parametrize("cancels_first", [True, False])
@pytest.mark.parametrize("is_reaped", [True, False])
def test_it_waits_until_a_cancelled_attempt_has_stopped(rig, index, cancels_first, is_reaped):
    index = index.using(debounce="1s")
    first = index.enqueue(1)
    rig.advance(2)
    claim = rig.one(first)
    if cancels_first:
        first.cancel()
    second = index.enqueue(2)
    first.cancel()
    rig.advance(2)
    assert (rig.claim(), waits(second)) == ([], [("parent", first.id)])
    if is_reaped:
        rig.advance(1000)
        rig.reap()
    else:
        rig.complete(claim)
    rig.complete(rig.one(second))


@pytest.mark.parametrize("cancelled", [[0], [1], [0, 1], [1, 0], [0, 1, 2], [2, 1, 0], [1, 2, 0]])
def test_handlers_that_share_a_key_never_overlap_whichever_is_cancelled(rig, index, cancelled):
    handlers = itertools.cycle([index, rig.other.using(unique="doc 7", debounce="100s")])
    first = next(handlers).enqueue()
    rig.advance(101)
    claim = rig.one(first)
    waiting = [next(handlers).enqueue() for _ in range(3)]
    for at in cancelled:
        waiting[at].cancel()
    last = index.using(tenant="acme").enqueue()
    rig.advance(101)
    assert rig.claim() == []
    rig.complete(claim)
    for task in [each for at, each in enumerate(waiting) if at not in cancelled] + [last]:
        rig.complete(rig.one(task))
    assert audit.fields(rig.link, "unique") == {}


def test_a_call_that_is_cancelled_as_it_is_created_gives_its_key_back(rig, index):
    first = index.enqueue()
    rig.advance(101)
    claim = rig.one(first)
    lead = rig.add()
    rig.complete(rig.one(lead), then=[rig.job.using(delay="1d").prepare()])
    rig.app.get_run(lead.id).cancel()
    late = index._template.replacing({"run": lead.id})
    (cancelled,) = rig.app.enqueue_many([Call(late, index.prepare()._payload)])
    assert cancelled.info().state == "cancelled"
    last = index.enqueue()
    rig.advance(101)
    assert rig.claim() == []
    rig.complete(claim)
    rig.complete(rig.one(last))
    assert audit.fields(rig.link, "unique") == {}


@pytest.mark.parametrize("later", [0, 1, 2])
def test_a_retry_does_not_overlap_a_later_task(rig, index, later):
    first = index.enqueue()
    rig.advance(101)
    claim = rig.one(first)
    second = index.enqueue()
    others = [index.using(tenant=f"t{n}").enqueue() for n in range(later)]
    rig.fail(claim, fatal=1)
    rig.advance(101)
    claim = rig.one(second)
    for task in [*others, second]:
        task.cancel()
    with pytest.raises(rtq.InvalidState, match=f"unique key that task {second.id}"):
        first.retry()
    rig.complete(claim)
    first.retry()
    rig.one(first)


def test_a_stopping_task_leaves_its_key_to_a_call_with_no_debounce(rig, index):
    first = index.using(debounce="1s").enqueue(1)
    rig.advance(2)
    claim = rig.one(first)
    first.cancel()
    plain = rig.add(unique="doc 7")
    rig.complete(claim)
    assert rig.add(unique="doc 7").id == plain.id != first.id


def test_an_enqueue_that_is_sent_again_does_not_undo_a_newer_one(rig, index):
    calls = [index.prepare(edit) for edit in range(3)]
    (id,) = set(rig.run(enqueue.enqueue(calls)))
    assert rig.run(enqueue.enqueue(calls[:2])) == [id, id]
    assert rig.app.get(id).info().args == [2]
    rig.advance(101)
    rig.drain()
    assert rig.run(enqueue.enqueue(calls[1:2])) == [id]
    assert rig.app.counts()["pending"] == 0


def test_the_last_enqueue_sets_the_expiry_and_the_headers(rig, index):
    index.using(expires="150s", headers={"editor": "ann"}).enqueue(1)
    rig.advance(90)
    task = index.using(expires="150s", headers={"editor": "bob"}).enqueue(2)
    rig.advance(101)
    rig.tidy()
    rig.one(task)
    assert task.info().headers == {"editor": "bob"}


def test_another_handlers_or_tenants_task_keeps_its_arguments(rig, index):
    other = rig.other.using(unique="doc 7", debounce="100s")
    tasks = [index.enqueue(1), other.enqueue(2), other.using(tenant="acme").enqueue(3)]
    rig.advance(101)
    assert rig.drain() == [task.id for task in tasks]
    assert [task.info().args for task in tasks] == [[1], [2], [3]]


def test_in_a_sequence_it_neither_interrupts_nor_is_rejected_by_itself(rig, index):
    ahead = rig.add(sequence="chat")
    claim = rig.one(ahead)
    task = index.using(sequence="chat").enqueue(1)
    rig.advance(101)
    assert rig.claim() == []
    for if_busy in "interrupt", "reject":
        assert index.using(sequence="chat", if_busy=if_busy).enqueue(if_busy).id == task.id
    rig.complete(claim)
    assert (rig.claim(), waits(task)) == ([], [("date", "debounce")])
    rig.advance(101)
    assert (rig.drain(), task.info().args) == ([task.id], ["reject"])


def test_why_says_that_it_is_debounced(real_rig, cli):
    assert "It is debounced" in cli("why", real_rig.add(unique="k", debounce="1h").id).stdout


def test_spawns_and_follow_ups_are_debounced_too(app, sandbox):
    indexed = []
    index = app.task(name="index", unique="doc", debounce="5s")(lambda edit: indexed.append(edit))

    @app.task
    def edit(how):
        for number in range(3):
            getattr(rtq.current(), how)(index.prepare([how, number]))

    for how in "spawn", "then":
        edit.enqueue(how)
        sandbox.drain(skip_waits=True)
    assert indexed == [["spawn", 2], ["then", 2]]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"debounce": 5}, "debounce needs unique"),
        ({"max_debounce": 5, "unique": "k"}, "max_debounce goes with debounce"),
        ({"debounce": 5, "max_debounce": 4, "unique": "k"}, "at least as long"),
        ({"debounce": 5, "unique": "k", "approval": True}, "cannot go with approval"),
        ({"debounce": 5, "unique": "k", "after": "a"}, "cannot go with after"),
        ({"debounce": 5, "unique": "k", "unique_until": "started"}, "cannot go with unique_until"),
        ({"debounce": 5, "unique": "k", "expires": 5}, "expires must be later than debounce"),
    ],
)
def test_options_that_would_lose_an_enqueue_are_refused(app, options, problem):
    with pytest.raises(rtq.InvalidInput, match=problem):
        app.task(name="index")(lambda: None).using(**options).prepare()


def test_tasks_that_are_not_kept_leave_no_key_behind(rig, index):
    index = index.using(keep=False, debounce="1s")
    first = index.enqueue(1)
    rig.advance(2)
    claim = rig.one(first)
    second = index.enqueue(2)
    rig.complete(claim)
    rig.advance(2)
    rig.complete(rig.one(second))
    rig.tidy()
    assert (list(rig.app.list()), audit.fields(rig.link, "unique")) == ([], {})
