"""docs/guides/back-up-and-restore.md, with each claim that it makes about what repeats."""

import pytest

import rtq
from tests.runbooks.scenes import DOCUMENT, suspended_order, tasks_in_every_state
from tests.support.audit import assert_consistent
from tests.support.processes import freeze, thaw
from tests.support.rig import waits
from tests.support.waiting import in_state, until

pytestmark = pytest.mark.slow

LOAD = "2. Load the backup into a private server"
ABANDON = "5. Abandon what must not run again"
MOVE = "7. Move the namespace to the new Redis"


def spent(shop):
    return sum(row.spent for row in shop.app.usage())


def keys_of(shop, id, what):
    return [key for *effect, key in shop.ledger("effect") if effect == [id, what]]


def ticks(shop, schedule):
    return [id for id, *_ in shop.ledger("effect") if id.startswith(f"{schedule}@")]


def put_schedules_before_their_tick(shop, server):
    """Returns False if this machine was so slow that the tick has already passed."""
    tick = server.client.time()[0] + 3
    for name in "fired", "overlooked", "paused":  # Intervals count from 1970.
        shop.app.schedules.put(name, shop.handler("note").prepare(), every=tick / 100)
    return server.client.time()[0] < tick


def with_password(server):
    """Returns the URL of its database 3."""
    server.client.config_set("requirepass", "s3cret")
    return f"redis://:s3cret@127.0.0.1:{server.port}/3"


def prepare(operators, shop, old, new_url):
    shop.use(with_password(old))
    operator = operators("back-up-and-restore.md", shop)
    admin_url = f"redis://127.0.0.1:{old.port}"
    operator.fill_in("Back up", ADMIN_URL=admin_url, ADMIN_USER="default", ADMIN_PASSWORD="s3cret")
    operator.fill_in("Restore", BACKUP="", RTQ_NAMESPACE="default", DB=3, NEW_URL=new_url)
    return operator


def save_as_on_windows(operator, **lists):
    for name, entries in lists.items():
        text = "".join(f"{entry} \r\n\r\n" for entry in entries)
        (operator.folder / f"{name}.txt").write_bytes(text.encode("utf-8-sig"))


def test_a_restore_repeats_and_loses_what_the_page_says(shop, old, servers, operators):
    new_url = with_password(servers("appendonly yes"))
    operator = prepare(operators, shop, old, new_url)
    worker = shop.open("--heartbeat-ttl", 4)
    for id in "paid", "cancelled", "o'brien\\ü":
        suspended_order(shop, id)
    suspended_order(shop, "erased", tenant="zébra")
    shop.task("shipment", id="shipment", after=["paid"])
    shop.task("basket", id="basket")
    until(lambda: shop.effects("kid") and waits(shop.app.get("basket")))
    until(lambda: waits(shop.app.get("kid")))
    trip = shop.task("trip", id="trip")
    undo = until(lambda: trip.info().undoing)
    in_state(shop.task("broken", id="retried"), "failed")
    tasks_in_every_state(shop)

    freeze(worker)  # So that the schedules fire after the backup, and then not for months.
    until(lambda: put_schedules_before_their_tick(shop, old))
    shop.app.schedules.pause("paused")
    operator.do("Back up")
    thaw(worker)

    shop.flag("sent")
    shop.flag("fixed")
    shop.app.get("retried").retry()
    for id in "suspended", "paid", "kid":
        shop.app.get(id).send("go")
    for id in "suspended", "shipment", "kid", "retried", "running":
        shop.app.get(id).result(30)
    shop.app.get("cancelled").cancel()
    shop.app.erase(tenant="zébra")
    shop.task("note", id="lost").result(30)
    until(lambda: ticks(shop, "fired") and ticks(shop, "overlooked"))
    assert (worker.stop(), spent(shop)) == (0, 30)
    old.kill()
    before = shop.ledger("effect")

    operator.type("export BACKUP=$(ls backup-*.rdb)")
    load = operator.left[LOAD][0]
    assert "The backup is loaded" in operator.do(LOAD)
    seen = operator.do("3. Look at what would run")
    unfinished = {line.split("\t")[0] for line in seen.splitlines() if "\t" in line}
    abandoned = {"paid", "shipment", "kid", "basket", "o'brien\\ü", "running", undo}
    assert unfinished == abandoned | {"cancelled", "erased", "suspended", "scheduled"}
    save_as_on_windows(
        operator,
        done=["paid", "o'brien\\ü", "kid", "retried", "lost", "completed"],
        fired=["fired", "paused", "newer"],
        erased=["zébra"],
    )
    operator.do("4. End the attempts that were running")
    assert "The lists have taken effect" in operator.do(ABANDON)
    operator.do("6. Read what is left")
    saved = (operator.folder / "abandoned-default.txt").read_text().splitlines()
    assert {line.split("\t")[0] for line in saved} == abandoned | {"retried"}
    assert "The restore is in the new Redis" in operator.do(MOVE)
    assert not (operator.folder / "restored").exists()
    shop.use(new_url)
    assert (shop.ledger("effect"), spent(shop)) == (before, 0)

    shop.open()
    for id in "suspended", "cancelled":
        shop.app.get(id).send("go")
        assert shop.app.get(id).result(30) == DOCUMENT
    until(lambda: len(ticks(shop, "overlooked")) == 2)
    operator.do("Check that it worked")
    for id in *abandoned, "retried":
        with pytest.raises(rtq.InvalidState, match="abandoned"):
            shop.app.get(id).retry()

    # Only what the lists left out has run. Nothing else can run but the task that is due tomorrow.
    until(lambda: [each.id for each in shop.app.list() if not each.finished_at] == ["scheduled"])
    assert sorted(effect for *effect, _ in shop.ledger("effect")[len(before) :]) == [
        ["cancelled", "pay"],
        ["cancelled-receipt", "note"],
        [ticks(shop, "overlooked")[0], "note"],
        ["suspended", "pay"],
        ["suspended-receipt", "note"],
    ]
    assert len(set(keys_of(shop, "suspended", "pay"))) == 1
    assert len(set(keys_of(shop, ticks(shop, "overlooked")[0], "note"))) == 1
    assert len(set(keys_of(shop, "suspended-receipt", "note"))) == 1
    assert shop.app.schedules.get("paused").paused
    for id in "lost", "erased":
        with pytest.raises(rtq.TaskNotFound):
            shop.app.get(id).info()
    assert_consistent(shop.app._client.link)

    assert operator.do("The trap of `appendonly yes`").split()[-1] == "0"
    operator.type(f"{load}touch restored/prepared")
    operator.do("The trap of `appendonly yes`")
    in_place = servers(f"dir {operator.folder / 'restored'}", "appendonly yes")
    shop.use(with_password(in_place))
    assert shop.app.get("paid").info().args == [DOCUMENT]
    operator.left["Go back"].pop()  # The next test does that.
    assert operator.has_done_all()


def test_a_mistake_stops_the_restore_and_loses_nothing(shop, old, servers, operators):
    new = servers()
    operator = prepare(operators, shop, old, with_password(new).replace("s3cret", "wrong"))
    back_up, load, abandon, move, go_back = (
        operator.left[heading][0] for heading in ("Back up", LOAD, ABANDON, MOVE, "Go back")
    )
    task = shop.task("note", id="paid")

    operator.type(f"(ADMIN_PASSWORD=wrong; {back_up}) || true")
    assert not list(operator.folder.glob("backup-*"))
    operator.type(back_up)
    said = operator.type(f"echo damaged > bad.rdb; export BACKUP=bad.rdb\n{load}rm -r restored")
    assert "No such process" in said
    assert "loaded" not in said
    said = operator.type(f"export BACKUP=$(ls backup-*.rdb) DB=0\n{load}{go_back}")
    assert "db3:keys=" in said
    assert "loaded" not in said

    operator.type(f"export DB=3\n{load}touch restored/running.txt")
    save_as_on_windows(operator, done=['"paid"'], fired=[], erased=[])
    assert "line 1 of done.txt is in quotes" in operator.type(abandon)
    assert "restored/prepared" in operator.type(move)

    save_as_on_windows(operator, done=["paid"])
    # Even a shell that points at production again changes only the private copy.
    assert "taken effect" in operator.type(f"RTQ_URL={shop.env['RTQ_URL']}\n{abandon}")
    assert task.info().state == "ready"
    assert "is in the new Redis" not in operator.type(move)
    assert new.client.info("keyspace") == {}
    assert "is in the new Redis" in operator.type(f"NEW_URL=${{NEW_URL/wrong/s3cret}}\n{move}")
    shop.use(with_password(new))
    assert shop.app.get("paid").info().abandoned
