"""The guides, as they are written."""

import re
import sys
import types

import pytest

from tests.adapters.common import PRICE, emitted
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def guide(rtq_sandbox, monkeypatch):
    def load(name):
        page = (ROOT / "docs/guides" / name).read_text()
        monkeypatch.setitem(sys.modules, "agent", module := types.ModuleType("agent"))
        exec(re.search(r"```python agent.py\n(.*?)^```", page, re.M | re.S)[1], vars(module))
        return module.answer, rtq_sandbox(module.app)

    return load


def test_openai_agents(guide, provider):
    answer, sandbox = guide("openai-agents.md")
    task = answer.enqueue('find_order{"number":7} | refund{"number":7} | RESULTS')
    sandbox.lose_worker(after_steps=1)
    sandbox.drain(skip_waits=True)
    assert task.info().waiting_on[0].about == {"number": 7}
    task.approve()
    sandbox.drain()
    assert task.result(0) == "".join(emitted(task)) == "order 7 is lost,order 7 is refunded"
    assert (provider.turns, task.info().spent) == ([1, 2, 3], pytest.approx(3 * PRICE))


def test_langgraph(guide, provider):
    answer, sandbox = guide("langgraph.md")
    task = answer.enqueue("It is lost")
    sandbox.lose_worker(after_steps=1)
    sandbox.drain(skip_waits=True)
    (wait,) = task.info().waiting_on
    assert (wait.text, wait.about["draft"]) == ("Send this?", "It is lost")
    task.approve()
    sandbox.drain()
    assert (task.result(0), "".join(emitted(task))) == (True, "It is lost")
    assert (provider.turns, task.info().spent) == ([1], PRICE)
