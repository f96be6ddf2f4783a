"""Random handlers are crashed and edited at random, while their effects are counted outside Redis.

For a longer run: SEEDS=5000 pytest tests/durable/test_random_handlers.py --timeout 0
"""

import itertools
import os
from contextlib import closing
from random import Random
from types import SimpleNamespace

import pytest

import rtq.testing
from rtq._connections import address
from rtq._connections.link import Link
from rtq._replay import activity, divergence
from tests.durable.programs import Author, World
from tests.support import audit

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("SEEDS", 120)))
PARTS = 4


@pytest.fixture(autouse=True)
def _quick_clock(monkeypatch):
    """A blocked call waits ten seconds for a busy branch. Here time passes as it is asked for."""
    ticks = itertools.count()
    for module in (activity, divergence):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 50))
    monkeypatch.setattr(divergence, "_LAST_PAUSE_SECONDS", 0.001)


def answer_its_waits(sandbox, task):
    for wait in task.info().waiting_on:
        if wait.kind == "question":
            task.approve(wait.text)
        elif wait.kind == "signal":
            task.send(wait.subject, wait.subject[1:], key=wait.subject)
    sandbox.advance(60)


def play(url, seed, edits):
    """Returns what went wrong, and whether the task completed."""
    random, app = Random(seed), rtq.App()
    author, world = Author(random), World(app, Random(seed))
    world.program = author.body(length=random.randint(2, 5))
    sandbox = rtq.testing.Sandbox(app)
    sandbox._link = Link(address.parse(url), f"random{edits}-{seed}")
    builds, before_edit = map("build{}".format, itertools.count()), None
    is_edited = edits > 0
    with sandbox, closing(sandbox._link):
        task = world.agent.enqueue()
        for _ in range(200):
            if (info := task.info()).finished_at:
                break
            if info.hold and not before_edit:
                return world.wrong + [f"it was held: {info.hold.problem}"] * (not is_edited), False
            if info.hold:
                world.program, before_edit = before_edit, None
            elif edits and info.attempts and random.random() < 0.5:
                before_edit, (world.program, _) = world.program, author.edit(world.program)
                edits -= 1
            sandbox.deploy(next(builds))
            if info.state == "ready" and random.random() < 0.6:
                sandbox.lose_worker(after_steps=random.randint(1, 5))
            else:
                sandbox.drain(check_replay=not is_edited)
                answer_its_waits(sandbox, task)
        parts = [info.args[0] for info in app.list(name="part")]
        world.wrong += {f"{each} was spawned again" for each in parts if parts.count(each) > 1}
        world.wrong += [f"it ended as {info.state}: {info.error}"] * (info.state != "completed")
        errors = [each.error for each in info.attempts if each.outcome == "error"]
        world.wrong += [each for each in errors if "ConnectionError" not in each]
        audit.assert_consistent(sandbox._link)
    return world.wrong, True


@pytest.mark.parametrize("part", range(PARTS))
def test_an_unedited_handler_is_never_held_and_repeats_nothing(shared_server, part):
    found = {seed: play(shared_server.url, seed, edits=0)[0] for seed in SEEDS[part::PARTS]}
    assert {seed: wrong for seed, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize("part", range(PARTS))
def test_no_edit_repeats_or_misdirects_an_effect(shared_server, part):
    found = {seed: play(shared_server.url, seed, edits=3) for seed in SEEDS[part::PARTS]}
    assert {seed: wrong for seed, (wrong, _) in found.items() if wrong} == {}
    assert sum(has_completed for _, has_completed in found.values()) > 0.8 * len(found)
