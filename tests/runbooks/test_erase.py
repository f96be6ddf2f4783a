"""docs/guides/erase-a-customer.md. Each of the customer's names and values has "zebra" in it."""

import pytest

from tests.runbooks.scenes import DOCUMENT, suspended_order, tasks_in_every_state
from tests.support.audit import assert_consistent

pytestmark = pytest.mark.slow


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_no_byte_of_the_customer_is_left_and_others_go_on(shop, old, operators):
    operator = operators("erase-a-customer.md", shop)
    operator.fill_in(
        "Erase a customer", RTQ_URL=old.url, TENANT="zebra", REDIS_DIR=old.folder, FILES=shop.folder
    )
    worker = shop.open()
    other = suspended_order(shop, "other", tenant="ox")
    others_blobs = files_in(shop.blobs)
    tasks_in_every_state(shop, "zebra-", tenant="zebra")
    call = shop.handler("note", tenant="zebra").prepare(DOCUMENT)
    shop.app.schedules.put("zebra-daily", call, every="400d")
    operator.type('rtq export zebra-failed -o "$FILES/run.json"')
    old.client.save()

    assert "has 5 tasks, 1 schedule" in operator.do("2. Note what will go")
    shop.app.get("zebra-running").cancel()  # Its step with `once` may finish first.
    shop.flag("sent")
    assert "2 blobs" in operator.do("3. Erase the tenant")
    assert any(b"zebra" in path.read_bytes() for path in files_in(old.folder))
    other.send("go")
    operator.do("4. Rewrite Redis's files")
    found = operator.do("6. Clear logs and exports").split()
    assert {str(shop.folder / "run.json"), str(worker._log)} <= set(found)
    checked = operator.do("Check that it worked")
    assert "has 0 tasks, 0 schedules" in checked
    assert "Nothing is left" in checked

    assert not any(b"zebra" in path.read_bytes() for path in files_in(old.folder))
    assert [what for _, what, _ in shop.ledger("effect")].count("release") == 1
    assert other.result(30) == DOCUMENT
    assert set(others_blobs) <= set(files_in(shop.blobs))
    assert len({path.parent for path in files_in(shop.blobs) if path.name != "unused"}) == 1
    assert_consistent(shop.app._client.link)
    assert operator.has_done_all()
