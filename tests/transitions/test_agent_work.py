import pytest

import rtq
from rtq._codec import values
from rtq._store import tasks as stored_tasks
from tests.support.rig import waits
from tests.support.waiting import outcomes


def test_a_checkpoint_outlives_its_attempt(rig):
    task = rig.add()
    assert rig.update(rig.one(), "checkpoint", values.encode("checkpoint", {"step": 3}))
    rig.advance(31)
    rig.reap()
    assert rig.one().has_context
    assert task.info().checkpoint == {"step": 3}


@pytest.mark.parametrize(
    ("amount", "budget"),
    [
        ("0.1", "1"),
        ("0.000000001", "0.00000001"),
        ("99999999999.999999999", "999999999999.99999999"),
    ],
)
def test_sums_are_exact_and_reaching_the_budget_is_allowed(rig, amount, budget):
    task = rig.add(budget=budget)
    claim = rig.one()
    assert all(rig.update(claim, "spend", amount, n) for n in range(1, 11))
    assert task.info().spent == float(budget)
    assert not rig.update(claim, "spend", "0.000000001", 11)


def test_a_repeated_spend_is_charged_once_and_attempts_add_up(rig):
    task = rig.add()
    for _ in range(2):
        claim = rig.one()
        assert rig.update(claim, "spend", "2.5", 1)
        assert rig.update(claim, "spend", "2.5", 1)
        rig.fail(claim)
    assert task.info().spent == 5


def test_a_spend_past_the_budget_is_recorded_and_fails_the_task(rig):
    task = rig.add(budget=5)
    child = rig.add(after=task)
    claim = rig.one()
    assert not rig.update(claim, "spend", "7", 1)
    assert (task.info().reason, task.info().spent) == ("budget_exceeded", 7)
    assert child.info().cause == task.id
    assert rig.complete(claim, "ignored") == "failed budget_exceeded"
    assert (outcomes(task), task.info().result) == (["error"], None)


def test_followups_share_the_budget_and_a_retry_can_raise_it(rig):
    root = rig.add(budget=10)
    claim = rig.one()
    rig.update(claim, "spend", "4", 1)
    rig.complete(claim, then=[rig.job.using(budget=1000).prepare()])
    last = rig.job.prepare()
    rig.complete(rig.one(), then=[last])
    claim, task = rig.one(), rig.app.get(last.id)
    assert not rig.update(claim, "spend", "7", 1)
    rig.fail(claim)
    assert (task.info().cause, root.info().spent) == (root.id, 11)
    with pytest.raises(rtq.InvalidInput, match="at least the 11"):
        task.retry(budget=10.5)
    task.retry(budget=20)
    assert rig.update(rig.one(), "spend", "9", 1)
    assert (root.info().spent, root.info().budget) == (20, 20)


def test_a_recursive_handler_with_a_budget_can_go_deep(real_rig):
    step = real_rig.job.using(budget=500)
    root = step.enqueue()
    for _ in range(150):
        claim = real_rig.one()
        real_rig.update(claim, "spend", "1", 1)
        assert real_rig.complete(claim, then=[step.prepare()]) == "completed"
    assert root.info().spent == 150


def test_a_task_waits_for_approval_and_says_so(rig):
    task = rig.add(approval=True)
    assert (rig.claim(), waits(task)) == ([], [("approval", None)])
    task.approve(note="go ahead")
    with pytest.raises(rtq.InvalidState, match="does not wait for approval"):
        task.approve()
    assert rig.defer(rig.one(), approval=1) == "pending"
    assert rig.claim() == []
    task.approve()
    rig.one(task)
    assert [action.note for action in task.info().actions] == ["go ahead", None]
    assert len(rig.events("approval_needed")) == 2


def test_output_is_capped_joined_up_and_safe_to_repeat(rig):
    task = rig.add(max_failures=9)
    claim = rig.one()
    for chunk, size in [(b"abc", 3), (b"abc", 3), (b"cde", 5)]:
        rig.update(claim, "output", chunk, size)
    assert rig.run(stored_tasks.output(task.id, 1, 1)).unseen == b"bcde"
    for n in range(1, 4):
        rig.update(claim, "output", b"x" * 200_000, 5 + n * 200_000)
    assert len(rig.run(stored_tasks.output(task.id, 1, 0)).unseen) == 256 * 1024
    for _ in range(5):
        rig.fail(claim)
        claim = rig.one()
        rig.update(claim, "output", b"again", 5)
    assert [rig.run(stored_tasks.output(task.id, n, 0)).size for n in (1, 2)] == [0, 5]


def test_a_late_copy_of_a_checkpoint_does_not_undo_a_newer_one(rig):
    task, claim = rig.add(), rig.one()
    for number in (1, 2, 1):
        assert rig.update(claim, "checkpoint", values.encode("checkpoint", number), number)
    assert task.info().checkpoint == 2
