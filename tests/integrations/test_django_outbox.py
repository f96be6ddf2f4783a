"""`enqueue_on_commit` with real kills, workers, Redis and PostgreSQL. See also in_django.py."""

import signal
from functools import partial

import pytest

from rtq._codec.envelopes import ENCRYPTED
from rtq._store import clock, work
from tests.support.processes import ROOT
from tests.support.waiting import until
from tests.values.stores import new_key

pytestmark = pytest.mark.slow

MODULE = "tests.integrations.apps.checkout"


class Shop:
    def __init__(self, fleet, postgres, database):
        self.fleet, self.where = fleet, {"cwd": ROOT / "examples" / "django"}
        self.query = partial(postgres.query, database=database)
        self.connect = partial(postgres.connect, database)
        fleet.env["PYTHONPATH"] = str(ROOT)
        assert fleet.start("migrate", python=["manage.py"], **self.where).wait(60) == 0

    def order(self, count, killed="never"):
        process = self.fleet.start(killed, count, python=["-m", MODULE], **self.where)
        assert process.wait(60) == (0 if killed == "never" else -signal.SIGKILL)
        # Workers leave a new row to its writer.
        self.query("update rtq_outbox set written_at = written_at - interval '1 minute'")
        return process

    def worker(self, *args, **options):
        return self.fleet.worker("-c", 1, *args, app=f"{MODULE}:app", **self.where, **options)

    def rows(self):
        return len(self.query("select 1 from rtq_outbox"))

    def has_shipped_each_order_once(self):
        until(lambda: not self.rows(), 60)
        orders = [id for (id,) in self.query("select id from shop_order order by id")]
        until(lambda: (counts := self.fleet.app.counts())["completed"] == sum(counts.values()))
        return orders and sorted(int(id) for (id,) in self.fleet.ledger("shipped")) == orders


@pytest.fixture
def shop(fleet, postgres, database):
    return Shop(fleet, postgres, database)


def test_a_kill_at_any_point_of_the_commit_loses_and_doubles_nothing(shop, server):
    shop.order(2, killed="before-the-commit")
    assert shop.rows() == 0
    shop.order(150, killed="after-the-commit")
    shop.order(2, killed="after-sending")
    assert (shop.rows(), sum(shop.fleet.app.counts().values())) == (152, 1)

    # Both workers wait for this lock, and so read the same rows at the same moment.
    with shop.connect() as gate, gate.transaction():
        gate.execute("lock table rtq_outbox")
        workers = [shop.worker(wait=False), shop.worker(wait=False)]
        until(lambda: len(shop.query("select 1 from pg_locks where not granted")) == 2, 60)
    assert shop.has_shipped_each_order_once()
    assert not any("ERROR" in each.log for each in workers)
    receipts = server.client.keys("*:receipt:*")
    until(lambda: all(server.client.ttl(key) <= 300 for key in receipts))


def test_a_row_that_is_sent_again_after_its_task_was_erased_makes_no_task(shop, fleet):
    shop.order(1, killed="after-sending")
    assert shop.worker("--burst", env={"PGDATABASE": "postgres"}).wait(60) == 0  # It sees no row.
    link = fleet.app._client.link
    link.run(clock.advance(link.prefix, 90 * 86_400_000))
    until(lambda: not link.run(work.tidy()) and not list(fleet.app.list()))
    assert shop.rows() == 1
    assert shop.worker("--burst").wait(60) == 0
    assert (shop.rows(), len(fleet.ledger("shipped")), list(fleet.app.list())) == (0, 1, [])


def test_orders_are_taken_while_redis_is_away_and_shipped_when_it_is_back(shop, server):
    worker = shop.worker()
    server.kill()
    assert "stays in rtq_outbox for a worker to send" in shop.order(3).log
    assert shop.rows() == 3
    server.start()
    assert shop.has_shipped_each_order_once()
    assert worker.stop() == 0


def test_a_row_is_encrypted_with_the_apps_key(shop):
    shop.fleet.env["RTQ_ENCRYPTION_KEYS"] = new_key()
    shop.order(2, killed="after-the-commit")
    calls = shop.query("select call from rtq_outbox")
    assert [ENCRYPTED in call for (call,) in calls] == [True, True]
    shop.worker()
    assert shop.has_shipped_each_order_once()
