"""A retry from one step of many: by number or by name, in the CLI and in Python."""

import json
import os
import pty
import subprocess
import sys

import pytest

import rtq
from tests.support import writes
from tests.web import scenes


def numbers(task):
    return [step.number for step in task.steps()]


def test_the_last_of_sixty_steps_of_one_name_is_done_again_alone(rig, cli):
    task = scenes.failed_agent(rig, turns=60, id="a")
    assert json.loads(cli("show", "a", "--json").stdout)["steps"][-1]["number"] == 60
    assert " 60 model step " in " ".join(cli("show", "a").stdout.split())
    said = cli("retry", "a", "--from-step", "model", "--dry-run").stderr
    assert said.strip() == "From step 1, task a does 60 steps again: model (60). That work cost 15."
    assert "--from-number 60" in cli("retry", "a", "--from-step", "60", status=1).stderr
    assert "has no step 61" in cli("retry", "a", "--from-number", "61", status=1).stderr
    said = cli("retry", "a", "--from-number", "60").stderr
    assert said.strip() == "From step 60, task a does 1 step again: model. That work cost 0.25."
    assert numbers(task) == [*range(1, 60)]


def test_the_cost_includes_all_that_discarded_subtasks_spent(rig, cli):
    rig.add(id="a")
    claim = rig.one()
    writes.send(rig, claim, writes.step("plan", cost=8))
    writes.spawn_all(rig, claim, [rig.other.prepare()])
    subtask = rig.one()
    writes.send(rig, subtask, writes.step("read", cost=1))
    writes.spawn_all(rig, subtask, [rig.other.prepare()])
    writes.send(rig, rig.one(), writes.step("read", cost=2))
    rig.fail(claim, fatal=1)
    said = cli("retry", "a", "--from-number", "2").stderr
    assert said.strip().endswith("It discards 1 subtask. That work cost 3.")
    assert cli("show", "--run", "a").stdout.count("discarded") == 2


def test_at_a_terminal_it_asks_first(real_rig, server):
    task = scenes.failed_agent(real_rig, turns=2)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    words = [sys.executable, "-m", "rtq", "retry", task.id, "--from-number=2", "--url", server.url]
    with open(keyboard, "wb"), open(terminal, "rb") as stdin:
        done = subprocess.run(words, stdin=stdin, capture_output=True, text=True, check=False)
    assert "That work cost 0.25.\nRetry 1 task? [y/N]" in done.stderr
    assert (done.returncode, numbers(task)) == (1, [1, 2])


def test_in_the_sandbox_an_int_is_a_number_and_text_is_a_name(app, play):
    calls = []

    @app.task(max_failures=1)
    def count_down():
        for name in "321":
            rtq.current().step(name, lambda name=name: calls.append(name))
        raise ValueError

    task = count_down.enqueue()
    play.drain()
    for from_step, repeated in [("1", "1"), (1, "321")]:
        calls.clear()
        task.retry(from_step=from_step)
        play.drain()
        assert "".join(calls) == repeated
    assert numbers(task) == [5, 6, 7]
    for gone in (1, 0, True, 5.0):
        with pytest.raises(rtq.InvalidInput, match="step"):
            task.retry(from_step=gone)
