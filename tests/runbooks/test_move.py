"""docs/guides/move-redis.md, with programs that keep the old URL."""

import pytest

import rtq
from tests.runbooks.administrator import Administrator
from tests.runbooks.scenes import DOCUMENT, suspended_order, tasks_in_every_state
from tests.support.audit import assert_consistent
from tests.support.waiting import until

pytestmark = pytest.mark.slow

# What a managed service refuses.
MANAGED = "user default on >s3cret$ ~* &* +@all -@admin -migrate -restore"


def test_work_moves_there_and_back_with_nothing_lost_or_repeated(shop, old, servers, operators):
    operator, managed = operators("move-redis.md", shop), servers(MANAGED)
    new_url = f"redis://:s3cret%24@127.0.0.1:{managed.port}/3"
    operator.fill_in(
        "Move to another Redis", OLD_URL=old.url, NEW_URL=new_url, RTQ_NAMESPACE="default"
    )
    operator.type('export RTQ_URL="$NEW_URL"')  # As after step 4. No command may depend on it.
    worker = shop.open()
    tasks_in_every_state(shop)
    shop.app.schedules.put("beat", shop.handler("note").prepare(), every="1s")
    operator.do("1. Check the new Redis")
    worker.terminate()
    shop.flag("sent")
    assert worker.wait(40) == 0
    assert "No" in operator.do("2. Stop the workers")
    shop.task("note", id="ready")
    assert "is open" in operator.do("Go back")

    operator.do("3. Copy the namespace")
    with pytest.raises(rtq.Misconfigured, match="has moved"):
        shop.task("note", id="refused")
    forgotten = shop.open(wait=False)
    assert (forgotten.wait(40), "has moved" in forgotten.log) == (2, True)
    shop.use(new_url)
    worker = shop.open()
    assert "has moved" in operator.do("Check that it worked")
    shop.app.get("suspended").send("go")
    assert shop.app.get("suspended").result(30) == DOCUMENT
    suspended_order(shop, "second")
    assert worker.stop() == 0

    operator.do("Go back")
    shop.use(old.url)
    new = servers("appendonly yes")
    administrator = Administrator("move-redis.md")

    def swap_roles(primary, replica):
        def real(words):
            return words.replace("10.0.0.2", "127.0.0.1").replace("6379", str(replica.port))

        online = "ip=10.0.0.2,port=6379,state=online"
        administrator.type(primary, "INFO replication", online, real=real)
        administrator.type(primary, "FAILOVER TO 10.0.0.2 6379", real=real)
        administrator.type(replica, "INFO replication", "role:master")
        for each in primary, replica:
            administrator.type(each, "CONFIG REWRITE")

    administrator.type(
        new, "REPLICAOF 10.0.0.1 6379", real=lambda _: f"REPLICAOF 127.0.0.1 {old.port}"
    )
    shop.app.get("second").send("go")
    swap_roles(old, new)
    old.kill()
    old.start()
    shop.use(old.url)
    with pytest.raises(rtq.Unavailable, match="replica"):
        shop.task("note", id="refused")
    shop.use(new.url)
    shop.flag("fixed")
    shop.app.get("failed").retry()

    swap_roles(new, old)
    shop.use(old.url)
    shop.open()
    for id in "second", "failed", "running", "ready":
        shop.app.get(id).result(30)
    until(lambda: any(id.startswith("beat@") for id, *_ in shop.ledger("effect")))
    effects = [(id, what) for id, what, _ in shop.ledger("effect")]
    assert len(effects) == len(set(effects))
    assert shop.effects("running") == ["send", "confirm"]
    assert shop.app.get("scheduled").info().state == "pending"
    assert sum(row.spent for row in shop.app.usage()) == 20
    shop.app.schedules.delete("beat")
    assert shop.processes[-1].stop() == 0
    assert_consistent(shop.app._client.link)
    assert operator.has_done_all()


def test_release_1_1_is_refused_on_the_old_redis(fleet, cli, servers, release_1_1):
    fleet.task("echo", 1)
    cli("move", "--to", servers().url)
    env = {"PYTHONPATH": str(release_1_1)}
    producer = fleet.start("submit", "--", "true", cwd=release_1_1, env=env)
    assert (producer.wait(60), "Nothing was changed" in producer.log) == (2, True)
