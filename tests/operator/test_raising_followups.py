"""A retry with a new `max_followups`."""

import json
import shlex

import pytest

import rtq
import rtq.web
from tests.support import writes
from tests.web.visitor import Visitor


def follow_up_until_stopped(rig, call):
    """Run a chain, and return the task that a cap has stopped and how many completed before."""
    for count in range(100):
        claim = rig.one()
        if rig.complete(claim, then=[call.prepare()]) != "completed":
            return rig.app.get(claim.id.decode()), count
    raise AssertionError("no cap stopped the chain")


def test_the_new_cap_holds_for_a_chain_whose_tasks_all_declare_the_old_one(rig):
    link = rig.job.using(max_followups=2)
    link.enqueue()
    task, _ = follow_up_until_stopped(rig, link)
    for cap, more in (9, 7), (12, 3):
        task.retry(max_followups=cap)
        task, completed = follow_up_until_stopped(rig, link)
        assert completed == more


def test_only_the_caps_that_stopped_the_task_are_replaced(rig):
    root = rig.add(max_followups=6)
    rig.complete(rig.one(), then=[rig.job.using(max_followups=1).prepare()])
    task, _ = follow_up_until_stopped(rig, rig.job)
    task.retry(max_followups=50)
    task, completed = follow_up_until_stopped(rig, rig.job)
    assert (task.info().cause, completed) == (root.id, 4)


def test_a_descendant_keeps_a_cap_that_equals_an_earlier_one_of_a_retry(rig):
    root = rig.add()
    for cap in 3, 50:
        rig.kill(root)
        root.retry(max_followups=cap)
    rig.complete(rig.one(), then=[rig.job.using(id="capped", max_followups=3).prepare()])
    task, completed = follow_up_until_stopped(rig, rig.job)
    assert (task.info().cause, completed) == ("capped", 3)


def test_a_new_cap_holds_even_if_it_equals_what_an_ancestor_declared(rig):
    root = rig.add(max_followups=3)
    rig.kill(root)
    root.retry(max_followups=50)
    rig.complete(rig.one(), then=[rig.job.using(id="capped").prepare()])
    rig.kill(capped := rig.app.get("capped"))
    capped.retry(max_followups=3)
    task, completed = follow_up_until_stopped(rig, rig.job)
    assert (task.info().cause, completed) == ("capped", 3)


def test_every_cap_that_a_batch_would_pass_is_replaced(rig):
    rig.add(max_followups=4)
    rig.complete(rig.one(), then=[rig.job.using(id="wide", max_followups=3).prepare()])
    batch = [rig.job.prepare() for _ in range(5)]
    assert rig.complete(rig.one(), then=batch) == "failed followups_exhausted"
    rig.app.get("wide").retry(max_followups=6)
    assert rig.complete(rig.one(), then=batch) == "completed"


def test_a_refused_bound_leaves_the_other_as_it_was(rig):
    root = rig.add(max_followups=2, budget=5)
    task, _ = follow_up_until_stopped(rig, rig.job)
    for too_low in 1, 2:  # Two are used, and the task needs one more.
        with pytest.raises(rtq.InvalidInput, match="max_followups must be at least 3"):
            task.retry(max_followups=too_low, budget=9)
    with pytest.raises(rtq.InvalidInput, match="max_followups must be a whole number"):
        task.retry(max_followups=-1)
    assert (task.info().state, task.info().budget, root.info().budget) == ("failed", None, 5)


def test_a_spawner_goes_on_from_its_stored_subtasks(app, sandbox):
    ran = []
    leaf = app.task(lambda n: ran.append(n), name="leaf")

    @app.task(max_followups=2)
    def lead():
        for n in range(4):
            rtq.current().spawn(leaf.prepare(n)).result()

    task = lead.enqueue()
    sandbox.drain()
    assert task.info().reason == "followups_exhausted"
    task.retry(max_followups=4)
    sandbox.drain()
    assert (task.info().state, ran) == ("completed", [0, 1, 2, 3])


def stop_two_subtasks(rig):
    rig.add(id="lead", max_followups=2)
    subtasks = writes.spawn_all(rig, rig.one(), [rig.job.prepare(), rig.job.prepare()])
    for claim in rig.claim():
        rig.complete(claim, then=[rig.job.prepare()])
    return subtasks


def endings(rig):
    return [rig.complete(claim, then=[rig.job.prepare()]) for claim in rig.claim()]


def test_why_gives_the_command_for_all_that_one_cap_stopped(real_rig, cli):
    subtasks = stop_two_subtasks(real_rig)
    command = json.loads(cli("why", "--json", subtasks[0].id).stdout)["next"]
    assert command == "rtq retry --run lead --max-followups 4"
    cli(*shlex.split(command)[1:], "--yes")
    assert endings(real_rig) == ["completed"] * 2


def test_why_says_when_the_cap_has_been_raised_since(real_rig, cli):
    first, second = stop_two_subtasks(real_rig)
    cli("retry", first.id, "--max-followups", 9)
    assert "which has room now" in cli("why", second.id).stdout


@pytest.mark.slow
def test_the_console_raises_the_cap_for_a_run_or_a_task(real_rig):
    subtasks = stop_two_subtasks(real_rig)
    ada = Visitor(rtq.web.create(real_rig.app, authenticate=lambda request: "ada"))
    form = ada.follow(ada.open("/task", id=subtasks[0].id), "Retry the run with a cap of 4…")
    ada.press(form, "Retry 2 tasks")
    assert endings(real_rig) == ["completed"] * 2
    claim = real_rig.claim()[0]
    real_rig.complete(claim, then=[real_rig.job.prepare()])
    ada.press(ada.open("/task", id=claim.id.decode()), "Retry with a cap of 8")
    assert endings(real_rig) == ["completed"]


def test_the_first_task_of_a_chain_leads_to_the_one_that_failed(real_rig, cli):
    real_rig.add(id="first", max_followups=2)
    stopped, _ = follow_up_until_stopped(real_rig, real_rig.job)
    command = json.loads(cli("why", "--json", "first").stdout)["next"]
    assert command == "rtq why --run first"
    assert stopped.id in cli(*shlex.split(command)[1:]).stdout


def test_a_plain_retry_warns_that_the_cap_has_no_room(real_rig, cli):
    first, second = stop_two_subtasks(real_rig)
    assert "--max-followups 4" in cli("retry", first.id, "--dry-run").stderr
    assert cli("retry", first.id, "--max-followups", 9).stderr == ""
    assert cli("retry", second.id).stderr == ""
