"""Undos and steps in doubt, as the CLI and the console show them."""

import json

import rtq.web
from tests.support import tries, writes
from tests.web.visitor import Visitor


def booked(rig, *names):
    task = rig.add()
    claim = rig.one(task)
    for name in names:
        writes.send(rig, claim, tries.start(name), tries.result(name, f"{name}-1", rig.other))
    return task, claim


def page_of(rig, id):
    ada = Visitor(rtq.web.create(rig.app, authenticate=lambda request: "ada"))
    return ada.open("/task", id=id)


def test_why_follows_the_undos_and_names_one_that_failed(rig, cli, follow_advice):
    task, claim = booked(rig, "air", "hotel")
    assert "2, if it fails or is cancelled" in cli("show", task.id).stdout
    assert "It undoes 2 steps" in page_of(rig, task.id).one("#cancel").text
    task.cancel()
    assert "2 undos will run once its attempt has stopped" in cli("why", task.id).stdout
    rig.fail(claim)
    hotel = task.info().undoing
    why = json.loads(cli("why", "--json", task.id).stdout)
    assert why["next"] == f"rtq why {hotel}"
    assert f"It undoes a step of task {task.id}" in cli("why", hotel).stdout
    rig.fail(rig.one(), fatal=1)
    rig.drain()
    assert f"(undo: {hotel})" in cli("show", task.id).stdout
    page = page_of(rig, task.id)
    assert f"The undo {hotel} (other) failed" in page.one("#why").text
    assert hotel in page.one("#step-2").text
    assert follow_advice(task.id) == f"rtq retry {hotel}"
    rig.drain()
    assert "Retry it from step 1" in " ".join(cli("why", task.id).stdout.split())


def test_a_step_in_doubt_is_named_everywhere(rig, cli):
    task = rig.add(max_failures=1)
    writes.send(rig, rig.one(), tries.start("pay", once=True))
    rig.advance(31)
    rig.reap()
    assert "step 1, pay, is in doubt" in cli("why", task.id).stdout
    assert "in doubt" in cli("show", task.id).stdout
    assert json.loads(cli("show", "--json", task.id).stdout)["steps"][0]["in_doubt"]
    assert "in doubt" in page_of(rig, task.id).one("#step-1").text
    preview = cli("retry", task.id, "--from-step", "pay", "--dry-run")
    assert "it starts pay again" in " ".join(preview.output.split())


def test_a_cancel_by_filter_spares_undos_unless_it_names_their_handler(rig, cli):
    task, claim = booked(rig, "air")
    rig.fail(claim, fatal=1)
    undo = rig.app.get(task.info().undoing)
    assert "undoes a step" in cli("cancel", "--queue", "default", "--yes", status=1).output
    assert undo.info().state == "ready"
    cli("cancel", "--name", "other", "--yes")
    assert undo.info().state == "cancelled"


def test_why_gives_both_ways_out_of_doubt_and_resolve_takes_one(rig, cli):
    task = rig.add(max_failures=1)
    writes.send(rig, rig.one(), tries.start("pay", once=True))
    assert "no step" in cli("resolve", task.id, "1", "ch_1", status=1).output
    rig.advance(31)
    rig.reap()
    why = " ".join(cli("why", task.id).stdout.split())
    assert f"If it had no effect, run `rtq retry {task.id} --from-number 1`" in why
    assert f"If it had its effect, run `rtq resolve {task.id} 1 RESULT`" in why
    assert why.endswith(f"Next: rtq show {task.id}")
    assert json.loads(cli("resolve", task.id, "1", "ch_1", "--json").stdout)["changed"] == [task.id]
    assert task.info().state == "ready"
    assert "is ready" in cli("resolve", task.id, "pay", "ch_2", status=1).output
