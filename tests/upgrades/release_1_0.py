"""A script that release 1.0 runs, so `rtq` and `tests` here are that release's.

`fill` stores a bit of everything. `read` prints every task, first as it is stored, and then once
the fan-outs that `fill` left half done are finished.
"""

import os
import sys

from rtq._core.values import to_json
from rtq._duties.scheduler import fire_due
from rtq._store.link import Link

import rtq
from rtq._store import actions, address, schedules, work
from tests.support.rig import Rig

WIDE = 400


def run_next(rig, id, **options):
    task = rig.add(id=id, priority=100, **options)
    return rig.one(task)


def add_histories(rig):
    rig.complete(run_next(rig, "completed"), {"answer": b"\xff"})
    rig.fail(run_next(rig, "failed", max_failures=1))
    rig.app.get("failed").retry("once more")
    rig.fail(rig.one(), fatal=1)
    rig.add(id="failed-child", after="failed")
    rig.fail(run_next(rig, "backing-off", backoff="1h"))
    rig.defer(run_next(rig, "deferred"), delay_ms=3_600_000)
    rig.add(id="cancelled").cancel()
    rig.add(id="gated", delay="1h")
    rig.add(id="unapproved", approval=True)
    rig.add(id="unique", unique="key")
    rig.add(id="blocked", after=["completed", "gated"])
    rig.run(actions.purge(["completed"]))  # Its child keeps it.


def add_open_attempts(rig):
    run_next(rig, "claimed", needs="db")
    claim = run_next(rig, "in_progress", budget=5)
    for kind, value in [("checkpoint", b"\x02"), ("progress", "halfway"), ("spend", "1.5")]:
        rig.update(claim, kind, value)
    run_next(rig, "stopping")
    rig.app.get("stopping").cancel()


def add_lanes(rig):
    for n in range(140):
        rig.app.breaker(f"tenant:{n}").open(1 if n % 2 else "1h")
    rig.advance(2)
    options = [{"needs": f"tenant:{n}", "queue": "tenants"} for n in range(150)]
    options += [{"priority": n, "queue": "paused"} for n in range(-20, 20)]
    options += [{"priority": n, "needs": "db"} for n in range(5)] * 2
    rig.app.enqueue_many([rig.job.using(**each).prepare() for each in options])
    rig.run(actions.pause("paused", True))


def add_half_done_fan_outs(rig):
    claims = [run_next(rig, id, max_followups=2 * WIDE) for id in ("origin", "parent", "doomed")]
    rig.add_many(WIDE, after="parent")
    rig.add_many(WIDE, after="doomed")
    parts = [rig.job.using(id=f"part{n}").prepare(n) for n in range(WIDE)]
    rig.complete(claims[0], then=[*parts, rig.job.using(id="join", after=parts).prepare()])
    rig.complete(claims[1])
    rig.fail(claims[2], fatal=1)
    rig.add(id="late-join", after=[f"part{n}" for n in range(70)])


def fill(link):
    rig = Rig(link, lease=3600)
    rig.resource("db", concurrency=1, rate="1000/h")
    rig.app.schedule("hourly", rig.job.prepare("tick"), every="1h")
    rig.run(fire_due([schedules.Ticker(rig.app._registry.schedules["hourly"])]))
    for add in (add_histories, add_open_attempts, add_lanes, add_half_done_fan_outs):
        add(rig)
    rig.run(work.leave("w"))


def read(link):
    before = {info.id: info for info in rtq.App().list()}
    while link.run(work.tidy()):
        pass
    print(to_json([before, {info.id: info for info in rtq.App().list()}]))


if __name__ == "__main__":
    {"fill": fill, "read": read}[sys.argv[1]](Link(address.parse(os.environ["RTQ_URL"]), "default"))
