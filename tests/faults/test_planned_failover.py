"""An operator moves the primary on purpose, while producers and a worker carry on."""

import asyncio
import re
import threading
from contextlib import suppress

import pytest

import rtq
from tests.support.audit import assert_consistent
from tests.support.processes import ROOT
from tests.support.topologies import Cluster, Sentinels
from tests.support.waiting import in_state, outcomes, until

pytestmark = pytest.mark.slow

RATE = 50


class Producer(threading.Thread):
    """Enqueues `RATE` tasks a second, and notes those that were acknowledged."""

    def __init__(self, url, *, use_async):
        super().__init__(daemon=True)
        self.acknowledged, self.stopped = [], threading.Event()
        self._handler = rtq.App(url).handler("noop").using(queue="default")
        self._use_async = use_async
        self.start()

    def run(self):
        with asyncio.Runner() as runner:
            while not self.stopped.wait(1 / RATE):
                with suppress(rtq.NotReplicated):
                    if self._use_async:
                        self.acknowledged.append(runner.run(self._handler.aenqueue()).id)
                    else:
                        self.acknowledged.append(self._handler.enqueue().id)


def each_enqueues(producers, count):
    goals = {producer: len(producer.acknowledged) + count for producer in producers}
    until(lambda: all(len(producer.acknowledged) >= goal for producer, goal in goals.items()))


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
def test_a_planned_failover_loses_a_second_at_most_and_nothing_confirmed(servers, fleets, kind):
    if kind == "sentinel":
        # The replica that is not promoted goes on confirming the old primary's doomed writes.
        topology = Sentinels(servers, sentinels=3, replicas=2, down_after_ms=30_000)
        (acl,) = re.findall(
            r"ACL SETUSER .*sentinel.*", (ROOT / "docs/reference/redis.md").read_text()
        )
        for sentinel in topology.sentinels:
            sentinel.client.execute_command(acl)
        url = f"{topology.url}?sentinel_username=rtq&sentinel_password=password"
    else:
        topology = Cluster(servers, replicate="default")
        url = f"{topology.url}?db=0"
    fleet = fleets(url)
    fleet.worker("--log-level", "warning", wait=False)
    running = fleet.task("hold")
    in_state(running, "in_progress")
    plain, careful = (
        [Producer(url + more, use_async=use_async) for use_async in (False, True)]
        for more in ("", "&wait_replicas=1")
    )
    try:
        each_enqueues(plain + careful, 10)
        if kind == "sentinel":  # The worker and the producers have found the unlisted sentinel.
            until(lambda: topology.sentinels[-1].client.client_list("pubsub")[5:])
        new_primary = topology.hand_over()
        # Left to itself, the old primary would take all of these, and the ending too.
        each_enqueues(plain, 2 * RATE)
        each_enqueues(careful, 10)
        fleet.flag("go")
        assert (running.result(30), outcomes(running)) == (1, ["completed"])
    finally:
        for producer in plain + careful:
            producer.stopped.set()
            producer.join()

    survivor = rtq.App(topology.url if kind == "cluster" else new_primary.url)
    until(lambda: survivor.counts()["completed"] == sum(survivor.counts().values()))
    kept = {info.id for info in survivor.list()}
    assert running.id in kept
    assert max(len(set(producer.acknowledged) - kept) for producer in plain) <= RATE
    assert [set(producer.acknowledged) - kept for producer in careful] == [set(), set()]
    assert_consistent(survivor._client.link)
