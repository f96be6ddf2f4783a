"""An erasure whose search may have missed keys fails, and the next one finishes it."""

import pytest

import rtq
from rtq._store import scans
from tests.support.slot_moves import before_each_scan, slot_mover
from tests.support.topologies import Cluster


@pytest.mark.slow
def test_an_erasure_does_not_believe_a_node_that_has_lost_the_slot(servers, monkeypatch):
    cluster, keys = Cluster(servers), scans.keys
    app = rtq.App(cluster.url)
    app.handler("job").using(queue="default", tenant="acme").enqueue()

    move_the_slot = slot_mover(cluster)
    with monkeypatch.context() as patch:
        patch.setattr(scans, "keys", lambda *args: before_each_scan(keys(*args), move_the_slot))
        with pytest.raises(rtq.Unavailable, match="missed keys"):
            app.erase(tenant="acme")
    assert app.erase(tenant="acme")["tasks"] == 1


@pytest.mark.parametrize("of_keys", [True, False])
def test_a_scan_that_ends_on_another_server_is_not_believed(real_rig, server, monkeypatch, of_keys):
    prefix, run_id = real_rig.link.prefix, {"run_id": "the primary"}
    server.client.sadd(f"{prefix}large", *(f"member {each}" for each in range(3000)))

    def scan():
        return scans.keys(prefix) if of_keys else scans.set_members(f"{prefix}large")

    def info(section):
        yield from ()
        return run_id

    assert real_rig.run(scan()) >= ({"meta", "large"} if of_keys else {"member 0", "member 2999"})
    monkeypatch.setattr(scans.server_info, "read", info)
    with pytest.raises(rtq.Unavailable, match="missed keys"):
        real_rig.run(before_each_scan(scan(), lambda: run_id.update(run_id=object())))
