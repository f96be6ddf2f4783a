"""Release 1.1, as it really was, beside debounced tasks, schedules and an erasure."""

import pytest

from rtq._store import ticks
from tests.retention.test_erase import keys_with
from tests.upgrades.test_declarations_beside_1_1 import DAY, apps, old  # noqa: F401

pytestmark = pytest.mark.slow


def send(request):
    return (yield request)


def test_a_tick_that_1_1_fires_first_is_not_fired_again(apps, old):  # noqa: F811
    rig, app = apps.rig, apps.new("shop")
    apps.advance(DAY + 60 - rig.now() / 1000 % DAY)
    app.schedule("nightly", app.handler("job").prepare(), every="1d", overlap=True)
    apps.start("new", app)
    app.schedules.put("digest", app.handler("job").prepare(), every="400d")
    rig.advance(DAY)
    rig.beat(worker="new")
    firing = ticks.fire_slice()
    late = firing.send(rig.run(send(next(firing))))
    old("""
        app.schedule("nightly", job.prepare(), every="1d", overlap=True)
        join()
        (task,) = app.list(state="ready")
        app.get(task.id).cancel()
        run(rtq._store.actions.purge([task.id]))
        assert [each.name for each in run(rtq._store.schedules.listing(1))] == ["nightly"]
        leave()
    """)
    rig.run(send(late))
    assert [info.id for info in app.list() if "nightly" in info.id] == []
    apps.advance(DAY)
    assert len([info for info in app.list() if "nightly" in info.id]) == 1
    assert [each.id for each in app.schedules.list()] == ["digest", "nightly"]


def test_1_1_cancels_the_task_that_a_debounced_one_waits_for(real_rig, old):  # noqa: F811
    index = real_rig.job.using(unique="doc", debounce="100s")
    index.using(id="first").enqueue(1)
    real_rig.advance(101)
    real_rig.defer(real_rig.one(), delay_ms=DAY * 1000)
    second = index.enqueue(2)
    old('app.get("first").cancel()')
    assert index.enqueue(3).id == second.id
    real_rig.advance(101)
    assert (real_rig.drain(), second.info().args) == ([second.id], [3])


def test_what_1_1_enqueued_is_erased(real_rig, old):  # noqa: F811
    old("""
        for _ in range(2):
            job.using(tenant="zebra", unique="zebra", approval=True).enqueue()
        job.using(tenant="zebra", id="zebra-1").enqueue().cancel()
    """)
    assert real_rig.app.erase(tenant="zebra")["tasks"] == 2
    assert keys_with(real_rig.link, "zebra") == {}
