"""Real workers, killed while agents are in a tool, and then in a model's call."""

import threading
from collections import Counter

import pytest

from tests.adapters.common import names
from tests.support.waiting import outcomes, until

pytestmark = pytest.mark.slow

HANDLERS = ("run_agent", "run_graph", "run_graph_in_threads")


@pytest.mark.timeout(500)
def test_a_killed_worker_repeats_only_the_calls_in_flight(fleet, provider):
    def worker():
        return fleet.worker("--heartbeat-ttl", 5, app="tests.adapters.app:app", wait=False)

    def is_in_tool(task):
        has_begun = [task.id, "hang"] in fleet.ledger("tool")
        return has_begun and any(name.endswith("quick") for name in names(task))

    is_killed = threading.Event()
    provider.trouble = lambda request: request.turn == 2 and not is_killed.wait(300)
    tasks = [fleet.task(name, f"quick{{}} & hang{{}} | RESULTS {name}") for name in HANDLERS]
    for has_got_there in (
        lambda: all(map(is_in_tool, tasks)),
        lambda: provider.turns.count(2) == 3,
    ):
        victim = worker()
        until(has_got_there, 150)
        victim.kill()
    is_killed.set()
    worker()
    for name, task in zip(HANDLERS, tasks, strict=True):
        assert task.result(150) == f"quick,hang {name}"
        assert outcomes(task) == ["orphaned", "orphaned", "completed"]
        assert Counter(tool for _, tool in fleet.ledger("tool", task)) == {"quick": 1, "hang": 2}
        assert task.info().spent == 3  # The call that was cut short is charged too.
    assert Counter(provider.turns) == {1: 3, 2: 6}
