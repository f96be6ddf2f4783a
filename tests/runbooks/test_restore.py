"""docs/guides/back-up-and-restore.md, with each claim that it makes about what repeats."""

import pytest

import rtq
from tests.runbooks.scenes import DOCUMENT, suspended_order, tasks_in_every_state
from tests.support.audit import assert_consistent
from tests.support.processes import freeze, thaw
from tests.support.waiting import in_state, until

pytestmark = pytest.mark.slow


def spent(shop):
    return sum(row.spent for row in shop.app.usage())


def keys_of(shop, id, what):
    return [key for *effect, key in shop.ledger("effect") if effect == [id, what]]


def ticks(shop, schedule):
    return [id for id, *_ in shop.ledger("effect") if id.startswith(f"{schedule}@")]


def put_schedules_before_their_tick(shop, server):
    """Returns False if this machine was so slow that the tick has already passed."""
    tick = server.client.time()[0] + 3
    for name in "fired", "overlooked":  # Intervals count from 1970.
        shop.app.schedules.put(name, shop.handler("note").prepare(), every=tick / 100)
    return server.client.time()[0] < tick


def test_a_restore_repeats_and_loses_what_the_page_says(shop, old, servers, operators):
    operator, new = operators("back-up-and-restore.md", shop), servers("appendonly yes")
    operator.fill_in("Back up and restore", RTQ_URL=old.url, NEW_URL=new.url)
    worker = shop.open("--heartbeat-ttl", 4)
    for id in "paid", "cancelled":
        suspended_order(shop, id)
    suspended_order(shop, "erased", tenant="zebra")
    tasks_in_every_state(shop)
    trip = shop.task("trip", id="trip")
    undo = until(lambda: trip.info().undoing)

    freeze(worker)  # So that the schedules fire after the backup, and then not for months.
    until(lambda: put_schedules_before_their_tick(shop, old))
    operator.do("Back up")
    thaw(worker)

    shop.flag("sent")
    for id in "suspended", "paid":
        shop.app.get(id).send("go")
        shop.app.get(id).result(30)
    shop.app.get("cancelled").cancel()
    shop.app.erase(tenant="zebra")
    shop.task("note", id="lost").result(30)
    until(lambda: ticks(shop, "fired") and ticks(shop, "overlooked"))
    assert (worker.stop(), spent(shop)) == (0, 20)
    old.kill()
    before = shop.ledger("effect")

    operator.do("2. Load the backup into a private server")
    seen = operator.do("3. Look at what would run")
    unfinished = {line.split("\t")[0] for line in seen.splitlines() if "\t" in line}
    assert unfinished ^ {undo} == {
        "paid",
        "cancelled",
        "erased",
        "suspended",
        "scheduled",
        "running",
    }
    operator.type("echo paid > done.txt; echo fired > fired.txt; echo zebra > erased.txt")
    operator.do("4. End the attempts that were running")
    operator.do("5. Cancel what must not run again")
    operator.do("5. Cancel what must not run again")
    assert "Erased 1 task," in operator.do("6. Erase the erased customers again")
    operator.do("7. Move the namespace to the new Redis")
    shop.use(new.url)
    assert (shop.ledger("effect"), spent(shop)) == (before, 0)

    shop.open()
    for id in "suspended", "cancelled":
        shop.app.get(id).send("go")
        assert shop.app.get(id).result(30) == DOCUMENT
    in_doubt = in_state(shop.app.get("running"), "failed")
    until(lambda: len(ticks(shop, "overlooked")) == 2)
    assert "running" in operator.do("Check that it worked")

    assert shop.effects("suspended") == ["book", "pay", "pay"]
    assert len(set(keys_of(shop, "suspended", "pay"))) == 1
    assert len(set(keys_of(shop, ticks(shop, "overlooked")[0], "note"))) == 1
    first, again = keys_of(shop, "suspended-receipt", "note")
    assert first == again
    assert (shop.effects("paid"), shop.effects("cancelled")) == (["book", "pay"], ["book", "pay"])
    assert (in_doubt.attempts[0].outcome, "StepInDoubt" in in_doubt.error) == ("orphaned", True)
    assert shop.effects("running") == ["send", "confirm"]
    assert [len(shop.effects(id)) for id in ("completed", "failed", "scheduled")] == [1, 1, 0]
    trip = shop.app.get("trip").info()
    assert (trip.undoing, trip.undos_left, shop.app.get(undo).info().state) == (
        None,
        0,
        "cancelled",
    )
    assert "release" not in [what for _, what, _ in shop.ledger("effect")[len(before) :]]
    assert (len(ticks(shop, "fired")), len(set(ticks(shop, "overlooked")))) == (1, 1)
    for id in "lost", "erased":
        with pytest.raises(rtq.TaskNotFound):
            shop.app.get(id).info()
    assert_consistent(shop.app._client.link)

    assert operator.do("The trap of `appendonly yes`").split()[-1] == "0"
    operator.do("The trap of `appendonly yes`")
    in_place = servers(f"dir {operator.folder / 'data'}", "appendonly yes")
    shop.use(in_place.url)
    assert shop.app.get("paid").info().args == [DOCUMENT]
    assert operator.has_done_all()
