"""`why` tells a deadlock from a fleet that is only busy, and knows of expiry."""

import pytest

import rtq
from rtq._connections.ops import Script
from rtq._operator.explaining.explain import explain
from rtq._operator.tasks import queries
from tests.support.rig import waits
from tests.support.waiting import until

SLOTS = 10
app = rtq.App()


@app.task
def inner():
    return 1


@app.task
def outer():
    return inner.using(id=f"{rtq.current().id}.inner").enqueue().result()


@pytest.mark.slow
def test_handlers_that_fill_every_slot_are_found_out_and_the_advice_works(fleet, cli):
    tasks = [fleet.task("outer", id=id) for id in "ab"]
    fleet.worker("--concurrency", 2, app=f"{__name__}:app")
    until(lambda: all(waits(task) == [("result", f"{task.id}.inner")] for task in tasks))
    for subject in (["a"], ["b.inner"], ["--run", "a"]):
        printed = cli("why", *subject).stdout
        assert "This is a deadlock" in printed
        assert "ctx.spawn" in printed
        assert printed.endswith("Next: rtq worker MODULE:APP --queue default\n")
    assert "blocked in result() of a.inner" in cli("list").stdout
    fleet.worker(app=f"{__name__}:app")
    assert [task.result(30) for task in tasks] == [1, 1]


def block(rig, claim, awaited):
    def watch():
        yield Script("watch", [awaited.id, claim.id, 1, 600_000])

    rig.run(watch())


def why(rig, task):
    return rig.run(explain(task.info(), rig.run(queries.now())))


@pytest.mark.parametrize("last", ["blocked", "working", "blocked on another fleet"])
def test_one_slot_that_will_come_free_is_no_deadlock(rig, last):
    rig.add_many(SLOTS)
    *claims, last_claim = rig.claim(SLOTS)
    starved = rig.add()
    for claim in claims:
        block(rig, claim, starved)
    if last == "blocked":
        block(rig, last_claim, starved)
    elif last == "blocked on another fleet":
        rig.join("far", queues=["far"])
        block(rig, last_claim, rig.add(queue="far"))
    assert ("deadlock" in why(rig, starved).lines[0].text) == (last == "blocked")


@pytest.mark.parametrize("awaited_needs", [["llm"], []])
def test_a_limit_can_be_deadlocked_too(rig, awaited_needs):
    rig.resource("llm", concurrency=1)
    holder = rig.add(needs="llm")
    claim, starved = rig.one(), rig.add(needs="llm")
    block(rig, claim, rig.add(needs=awaited_needs))
    found = why(rig, starved)
    assert ("deadlock" in found.lines[0].text) == bool(awaited_needs)
    assert found.next.command_line() == f"rtq {'cancel' if awaited_needs else 'why'} {holder.id}"


def test_an_expiry_is_told_before_and_after(rig):
    task = rig.add(expires="10m", approval=True)
    assert why(rig, task).lines[-1].text.startswith("Unless it starts first, it expires in ")
    rig.advance(601)
    rig.claim(), rig.tidy()
    assert why(rig, task).lines[0].text.startswith("It expired ")
