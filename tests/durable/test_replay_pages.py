"""What the manual tells of replays and deploys is true of the code that it shows."""

import sys
from types import SimpleNamespace

import pytest

import rtq
from tests.support.waiting import outcomes
from tests.test_docs import blocks

STORY, GUIDE = "docs/explanation/replay.md", "docs/guides/change-a-handler.md"
NOTE = '    note = ctx.step("note", write_note, order, cost=0.02)\n'
CHARGE = '    ctx.step("charge", charge, order, 1999)\n'


@pytest.fixture
def ran():
    return []


@pytest.fixture
def deploy(app, sandbox, ran, monkeypatch):
    """Make some source the code of the handler `sell`, in a new build. Returns that handler."""
    versions = []
    sell = app.task(name="sell")(lambda order: versions[-1](order))

    def noting(name):
        def function(*_):
            ran.append(name)
            return SimpleNamespace(text="Thanks") if name == "model" else name

        return function

    def load(source):
        shop = SimpleNamespace(app=rtq.App(), charge=noting("charge"), check_fraud=noting("check"))
        monkeypatch.setitem(sys.modules, "shop", shop)
        exec(source, names := {"call_model": noting("model")})
        names.update(charge=shop.charge, ship=noting("ship"))
        versions.append(names["sell"])
        sandbox.deploy(f"v{len(versions)}")
        return sell

    return load


@pytest.fixture
def resume_after(deploy, sandbox):
    """Take an order as far as its question, deploy an edit, and approve the order."""

    def resume(old, new):
        (source,) = blocks(STORY, "python")
        task = deploy(source).enqueue("order 7")
        sandbox.drain()
        assert old in source
        deploy(source.replace(old, new))
        task.approve()
        sandbox.drain()
        return task

    return resume


def test_one_order_takes_three_attempts(deploy, sandbox, ran):
    task = deploy(blocks(STORY, "python")[0]).enqueue("order 7")
    sandbox.lose_worker(after_steps=1)
    assert ran == ["model"]
    sandbox.drain(skip_waits=True)
    assert ran == ["model", "charge"]
    task.approve()
    sandbox.drain()
    assert ran == ["model", "charge", "ship"]
    assert (outcomes(task), task.info().spent) == (["orphaned", "suspended", "completed"], 0.02)


def test_the_rename_holds_the_order_in_the_words_that_are_quoted(resume_after, sandbox, ran):
    old, new = (line[1:] for line in blocks(STORY, "diff")[0].splitlines())
    task = resume_after(old, new)
    assert task.info().hold.problem.split() == blocks(STORY, "text")[0].split()
    task.retry(reuse=True)
    sandbox.drain()
    assert ran == ["model", "charge", "ship"]


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ("Thank the buyer", "Praise the buyer", "completed"),
        ('step("ship"', 'step("send"', "completed"),
        (NOTE + CHARGE, CHARGE + NOTE, "completed"),
        ("1999", "2499", "held"),
        (CHARGE, '    ctx.step("check", len, order)\n' + CHARGE, "held"),
    ],
    ids=["prompt", "later step", "swap", "amount", "insertion"],
)
def test_each_edit_ends_as_the_table_says(resume_after, ran, old, new, outcome):
    assert outcomes(resume_after(old, new)) == ["suspended", outcome]
    assert ran.count("model") == ran.count("charge") == 1


def test_the_guard_lets_a_waiting_order_skip_the_new_step(deploy, sandbox, ran):
    old = deploy(blocks(GUIDE, "python before.py")[0]).enqueue("old")
    sandbox.drain()
    new = deploy(blocks(GUIDE, "python after.py")[0]).enqueue("new")
    old.approve()
    sandbox.drain()
    new.approve()
    sandbox.drain()
    assert (old.result(0), new.result(0)) == (True, True)
    assert ran == ["charge", "check", "charge"]


def test_removing_the_guard_holds_only_orders_that_still_depend_on_it(deploy, sandbox):
    (guarded,) = blocks(GUIDE, "python after.py")
    old = deploy(blocks(GUIDE, "python before.py")[0]).enqueue("old")
    sandbox.drain()
    sell = deploy(guarded)
    checked = sell.enqueue("checked")
    sandbox.drain()
    at_the_guard = sell.enqueue("at the guard")
    sandbox.lose_worker(after_steps=1)
    deploy(guarded.replace('ctx.changed("fraud check")', "True"))
    old.approve()
    checked.approve()
    sandbox.drain(skip_waits=True)
    endings = [outcomes(each)[-1] for each in (old, checked, at_the_guard)]
    assert endings == ["held", "completed", "held"]
