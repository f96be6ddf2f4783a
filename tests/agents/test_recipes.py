"""The guides for agents, as they are written, over the real SDKs."""

import os
import subprocess
import sys
import types

import pytest

import rtq
from tests.agents.provider import INPUT_TOKENS, OUTPUT_TOKENS, Trouble
from tests.agents.test_usage import emitted
from tests.support.waiting import outcomes
from tests.test_docs import blocks

TOKENS = INPUT_TOKENS + OUTPUT_TOKENS
CODING_AGENT = """#!/bin/sh
if [ "$RTQ_ATTEMPT" = 1 ]; then echo "the model is overloaded"; exit 1; fi
echo "$2" >> code
"""


@pytest.fixture
def recipe(provider, rtq_sandbox, monkeypatch):
    """Import a guide's code, with its app in a sandbox."""

    def load(guide):
        module = types.ModuleType("agent")
        monkeypatch.setitem(sys.modules, "agent", module)
        exec(blocks(f"docs/guides/{guide}", "python agent.py")[0], vars(module))
        return module, rtq_sandbox(module.app, allow_commands=True)

    return load


def fail_once(provider, turn):
    provider.trouble = lambda _: provider.turns[-2:] == [turn - 1, turn] and Trouble(503)


def test_pydantic_ai(recipe, provider):
    agent, sandbox = recipe("pydantic-ai.md")
    fail_once(provider, turn=2)
    task = agent.answer.enqueue('find_order{"number": 7} | may_refund{"number": 7} | RESULTS')
    sandbox.lose_worker(after_steps=1)
    sandbox.drain(skip_waits=True)
    assert task.info().waiting_on[0].text == "Refund order 7?"
    task.approve()
    sandbox.drain()
    assert task.result(timeout=0) == "".join(emitted(task)) == "order 7 is lost,true"
    assert outcomes(task) == ["orphaned", "outage", "suspended", "completed"]
    assert provider.turns == [1, 2, 2, 3]
    assert task.info().spent > 0
    assert "support.3.model" in [step.name for step in task.steps()]


def test_openai(recipe, provider):
    agent, sandbox = recipe("openai-sdk.md")
    fail_once(provider, turn=2)
    task = agent.answer.enqueue('find_order{"number": 7} & find_order{"number": 8} | RESULTS')
    sandbox.lose_worker(after_steps=2)
    sandbox.drain(skip_waits=True)
    assert task.result(timeout=0) == "order 7 is lost,order 8 is lost"
    assert outcomes(task) == ["orphaned", "outage", "completed"]
    assert (provider.turns, task.info().spent) == ([1, 2, 2], 2 * TOKENS)


def test_editing_the_openai_recipes_prompt_repeats_nothing(recipe, provider):
    agent, sandbox = recipe("openai-sdk.md")
    task = agent.answer.enqueue(" | ".join(['find_order{"number": 7}'] * 5 + ["done"]))
    sandbox.lose_worker(after_steps=8)
    agent.PROMPT = "Be brief."
    sandbox.deploy("edited")
    sandbox.drain(skip_waits=True)
    assert (task.result(timeout=0), provider.turns) == ("done", [1, 2, 3, 4, 5, 6])
    assert len(task.steps()) == 11


def test_anthropic(recipe, provider):
    """A retry for a larger budget pays for nothing again, and its note approves nothing."""
    agent, sandbox = recipe("anthropic-sdk.md")
    task = agent.answer.using(budget=1).enqueue("a first draft")
    sandbox.drain()
    assert task.info().reason == "budget_exceeded"
    task.retry(budget=3 * TOKENS, note="more money")
    sandbox.drain()
    assert task.info().waiting_on[0].about == "a first draft"
    task.reject(note="shorter")
    sandbox.drain()
    task.approve()
    sandbox.drain()
    assert (task.result(timeout=0), task.info().spent) == ("shorter", 2 * TOKENS)
    assert emitted(task) == ["a ", "first ", "draft", "shorter"]
    assert len(provider.requests) == 2


def test_a_coding_agent(recipe, tmp_path, monkeypatch):
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=tmp_path, text=True)

    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "settings"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "settings").write_text("[user]\nname = test\nemail = test@example.com\n")
    (tmp_path / "Makefile").write_text("test:\n\tgrep -q crash code\n")
    (tmp_path / "code").touch()
    (tmp_path / "my-agent").write_text(CODING_AGENT)
    (tmp_path / "my-agent").chmod(0o755)
    git("init", "--quiet")
    git("add", "code")

    agent, sandbox = recipe("coding-agent.md")
    task = agent.fix.enqueue(str(tmp_path), "the crash")
    sandbox.drain(skip_waits=True)
    task.approve()
    sandbox.drain()
    assert task.result(timeout=0)
    assert git("show", "HEAD:code") == "Fix this bug: the crash\n"
    assert outcomes(agent.app.get(task.steps()[0].result)) == ["outage", "completed"]


def test_catching_exception_swallows_neither_a_defer_nor_a_wait(app, sandbox):
    @app.task
    def framework(waits):
        try:
            if waits:
                rtq.current().sleep("1h")
            raise rtq.Defer("1h")
        except Exception:
            return "swallowed"

    tasks = [framework.enqueue(False), framework.enqueue(True)]
    sandbox.drain()
    assert [outcomes(task) for task in tasks] == [["deferred"], ["suspended"]]
