"""Runs wait for approval while a deploy edits their code. Effects are counted outside Redis."""

from collections import Counter

import pytest

from tests.support.audit import assert_consistent
from tests.support.waiting import until

pytestmark = pytest.mark.slow

RUNS = 50
SHOP = """
import os
from dataclasses import dataclass
from datetime import UTC, datetime

import rtq

app = rtq.App()
PROMPT = "Be kind."


@dataclass
class Order:
    id: str


@dataclass
class Receipt:
    amount: int = 0


def note(*words):
    with open(os.environ["LEDGER"], "a") as ledger:
        print("effect", rtq.current().id, *words, file=ledger)


def charge(order, at=None) -> Receipt:
    note("charge")
    return Receipt(500)


def write(prompt):
    note("write")
    return f"a draft to {prompt}"


@app.task
def inbox():
    pass


@app.task
async def sell():
    ctx = rtq.current()
    receipt = await ctx.astep("charge", charge, Order(ctx.id))
    draft = await ctx.astep("write", write, PROMPT)
    await ctx.astep("mail", lambda names: note("mail"), list(set("abcdefgh")))
    await app.get(f"inbox-{ctx.id}").asend("ship")
    if await ctx.aask("Publish?", about=draft):
        await ctx.astep("publish", note, "publish")
    await ctx.asleep(0.01)
    return [draft, *vars(receipt).values()]
"""
SEND = '    await app.get(f"inbox-{ctx.id}").asend("ship")\n'
EDITS = {
    "a timestamp": ("Order(ctx.id))", "Order(ctx.id), datetime.now(UTC))"),
    "a prompt": ("Be kind.", "Be brief."),
    "a renamed step": ('astep("mail"', 'astep("email"'),
    "a renamed field": ("amount: int", "cents: int"),
    "a new field": ("    id: str\n", "    id: str\n    currency: str = 'EUR'\n"),
    "a new send": (SEND, SEND.replace("ship", "audit") + SEND),
}


@pytest.mark.parametrize(
    ("edit", "way_out"),
    [
        ("a timestamp", "reuse"),
        ("a prompt", "reuse"),
        ("a prompt", "rollback"),
        ("a renamed step", "reuse"),
        ("a renamed step", "old workers"),
        ("a renamed field", "rollback"),
        ("a new field", None),
        ("a new send", None),
    ],
)
def test_an_edit_doubles_no_effect_and_every_run_completes(fleet, cli, edit, way_out):
    def deploy(source, folder):
        (folder := fleet.folder / folder).mkdir()
        (folder / "shop.py").write_text(source)
        return fleet.worker("--concurrency", 8, "--queue", "default", app="shop:app", cwd=folder)

    def all_wait_for(kind):
        return all([wait.kind for wait in task.info().waiting_on][:1] == [kind] for task in tasks)

    old = deploy(SHOP, "old")
    ids = [f"order-{n}" for n in range(RUNS)]
    inboxes = [fleet.task("inbox", id=f"inbox-{id}", queue="unserved") for id in ids]
    tasks = [fleet.task("sell", id=id) for id in ids]
    until(lambda: all_wait_for("question") and fleet.app.counts()["pending"] == RUNS, 60)
    if way_out != "old workers":
        old.stop()
    new = deploy(SHOP.replace(*EDITS[edit]), "new")
    for task in tasks:
        task.approve()

    if way_out in ("reuse", "rollback"):
        until(lambda: all_wait_for("fix"), 60)
        assert len(fleet.events("tasks_held")) == 1
        assert ("--reuse" in cli("why", ids[0]).stdout) == (edit != "a renamed field")
    if way_out == "reuse":
        cli("retry", "--reuse", "--cause", tasks[0].info().hold.cause, "--yes")
    elif way_out == "rollback":
        new.stop()
        deploy(SHOP, "rolled back")

    assert [task.result(60) for task in tasks] == [["a draft to Be kind.", 500]] * RUNS
    effects = Counter(map(tuple, fleet.ledger("effect")))
    assert effects == {
        (id, each): 1 for id in ids for each in ("charge", "write", "mail", "publish")
    }
    assert {task.info().unread_signals for task in inboxes} == {1 + (edit == "a new send")}
    assert {(task.info().failures, task.info().deferrals) for task in tasks} == {(0, 0)}
    assert_consistent(fleet.app._client.link)
