"""docs/guides/erase-a-customer.md. Each of the customer's names and values has "zebra" in it."""

from functools import partial

import pytest

from tests.runbooks.administrator import Administrator
from tests.runbooks.scenes import DOCUMENT, suspended_order, tasks_in_every_state
from tests.support.audit import assert_consistent

pytestmark = pytest.mark.slow

# The shell, JSON and the command line each treat some of these characters specially.
TENANT = '-"zebra"\\ü$x*'


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def rewrite_files(server):
    type = partial(Administrator("erase-a-customer.md").type, server)
    type("CONFIG SET rdbcompression no")
    type("BGREWRITEAOF")
    type(
        "INFO persistence",
        "aof_rewrite_scheduled:0",
        "aof_rewrite_in_progress:0",
        "aof_last_bgrewrite_status:ok",
    )
    type("BGSAVE")
    type("INFO persistence", "rdb_bgsave_in_progress:0", "rdb_last_bgsave_status:ok")
    type("SLOWLOG RESET")


def test_no_byte_of_the_customer_is_left_and_others_go_on(shop, old, operators):
    operator = operators("erase-a-customer.md", shop)
    operator.fill_in(
        "Erase a customer",
        RTQ_URL=old.url,
        RTQ_NAMESPACE="default",
        TENANT=TENANT,
        REDIS_DIR=old.folder,
        FILES=shop.folder,
    )
    worker = shop.open()
    other = suspended_order(shop, "other", tenant="ox")
    others_blobs = files_in(shop.blobs)
    tasks_in_every_state(shop, "zebra-ü-", tenant=TENANT)
    call = shop.handler("note", tenant=TENANT).prepare(DOCUMENT)
    shop.app.schedules.put("zebra-daily", call, every="400d")
    operator.type('rtq export zebra-ü-failed -o "$FILES/run.json"')
    old.client.save()

    assert "has 5 tasks, 1 schedule" in operator.do("2. Note what will go")
    shop.app.get("zebra-ü-running").cancel()  # Its step with `once` may finish first.
    shop.flag("sent")
    assert "2 blobs" in operator.do("3. Erase the tenant")
    assert any(b"zebra" in path.read_bytes() for path in files_in(old.folder))
    other.send("go")
    rewrite_files(old)
    counts = dict(line.rsplit(":", 1) for line in operator.do("4. Rewrite Redis's files").split())
    assert (set(counts.values()), str(old.folder / "dump.rdb") in counts) == ({"0"}, True)
    found = operator.do("6. Clear logs and exports").split()
    assert {str(shop.folder / "run.json"), str(worker._log)} <= set(found)
    checked = operator.do("Check that it worked")
    assert "has 0 tasks, 0 schedules, 0 sequences and 0 blobs" in " ".join(checked.split())

    assert not any(b"zebra" in path.read_bytes() for path in files_in(old.folder))
    assert [what for _, what, _ in shop.ledger("effect")].count("release") == 1
    # rtq's Lua is in the snapshot too, so it must not have the name of the page's example.
    assert b"acme" not in (old.folder / "dump.rdb").read_bytes()
    assert other.result(30) == DOCUMENT
    assert set(others_blobs) <= set(files_in(shop.blobs))
    assert len({path.parent for path in files_in(shop.blobs) if path.name != "unused"}) == 1
    assert_consistent(shop.app._client.link)
    assert operator.has_done_all()
