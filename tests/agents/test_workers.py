"""Real workers, killed while agents are in their tools."""

from collections import Counter

import pytest

from tests.support.waiting import outcomes, until

pytestmark = pytest.mark.slow

PROMPT = "quick{} & hang{} | delegate{} | RESULTS"


@pytest.mark.timeout(400)
def test_a_killed_agent_repeats_no_model_call(fleet, provider):
    def worker():
        return fleet.worker("--heartbeat-ttl", 3, app="tests.agents.app:app", wait=False)

    def is_in(tool, task, last_step):
        has_begun = [task.id, tool] in fleet.ledger("tool")
        return has_begun and last_step in [step.name for step in task.steps()]

    tasks = [
        fleet.task("on_the_loop", "openai", PROMPT),
        fleet.task("in_a_process", "anthropic", PROMPT),
    ]
    for tool, last_step in [("hang", "outer.1.quick"), ("inner_hang", "inner.1.model")]:
        victim = worker()
        for task in tasks:
            until(lambda: is_in(tool, task, last_step), 90)  # noqa: B023
        victim.kill()
    worker()
    for task in tasks:
        assert task.result(90) == "quick,hang,inner_hang"
        assert (outcomes(task), task.info().spent) == (["orphaned", "orphaned", "completed"], 5)
        calls = Counter(tool for _, tool in fleet.ledger("tool", task))
        assert calls == {"quick": 1, "hang": 2, "inner_hang": 2}
    assert len(provider.requests) == len(set(provider.requests)) == 10
