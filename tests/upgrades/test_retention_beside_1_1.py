"""Release 1.1 stores, retries and erases tasks without knowing how this release counts them."""

from tests.support import audit, writes
from tests.support.rig import ids
from tests.upgrades.test_holds_beside_1_1 import old, rig

__all__ = ["old", "rig"]

HOUR, DAY = 3600, 86_400


def totals(rig):
    meta = audit.fields(rig.link, "meta")
    return [int(meta.get(name, 0)) for name in audit.SIZE_TOTALS]


def test_what_it_left_is_counted_and_its_kept_tasks_stay_with_their_run(rig, old):
    code = """
        from tests.support import writes
        rig.add(id="root")
        calls = [rig.job.using(id="failed").prepare(bytes(100_000))]
        writes.spawn_all(rig, claim := rig.claim(worker="old")[0], calls)
        rig.exchange = lambda *args, exchange=rig.exchange, **news: exchange(0, "old", **news)
        rig.complete(claim)
        del rig.exchange
        rig.app.get("failed").cancel()
        rig.run(actions.purge(["root"]))
        """
    old(code, [])
    assert "expired" in audit.fields(rig.link, "task:root")
    rig.advance(1)
    rig.tidy()
    assert totals(rig)[0] > 100_000
    rig.app.get("failed").retry()
    rig.drain()
    rig.tidy()
    assert set(ids(rig.app.list())) == {"root", "failed"}


def test_the_totals_heal_after_it_retries_and_erases(rig, old):
    retried, purged, root = tasks = [rig.job.enqueue(bytes(100_000)) for _ in range(3)]
    claims = rig.claim(3)
    writes.send(rig, claims[2], writes.wait_for("w", [purged.id]))
    writes.spawn_all(rig, claims[2], [rig.job.prepare()])
    rig.drain()
    for claim in claims:
        rig.fail(claim, fatal=1)
    rig.advance(2 * DAY)
    rig.tidy()  # The subtask now waits in `kept`, where release 1.1 never looks.
    assert totals(rig)[1] > 300_000
    old("rig.app.get(ids[0]).retry(); rig.run(actions.purge(ids[1:])); rig.tidy()", tasks)
    rig.advance(HOUR)
    rig.tidy()
    assert (totals(rig), ids(rig.app.list())) == ([0, 0], [retried.id])
    assert not audit.keys(rig.link, f"*{root.id}") | audit.keys(rig.link, f"*{purged.id}")
