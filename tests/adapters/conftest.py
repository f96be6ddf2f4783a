"""These tests import large SDKs, so they are slow, and the quick suite does not collect them."""

import itertools

import pytest

from tests.agents.provider import Provider
from tests.support.sandboxes import audited_sandbox

NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}


def pytest_ignore_collect(config):
    return "not slow" in config.option.markexpr or None


@pytest.fixture(scope="session")
def _provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(autouse=True)
def provider(_provider, monkeypatch):
    for name, value in (_provider.environment | NO_TELEMETRY).items():
        monkeypatch.setenv(name, value)
    _provider.reset()
    return _provider


@pytest.fixture
def sandbox(app, shared_server):
    with audited_sandbox(app, shared_server) as sandbox:
        yield sandbox


@pytest.fixture
def start(app, sandbox):
    """Run a function as a task, until it ends or asks. The sandbox replays one that completes."""
    names = map("handler{}".format, itertools.count())

    def run(function, **options):
        task = app.task(name=next(names), **options)(function).enqueue()
        sandbox.drain(skip_waits=True)
        return task

    return run


@pytest.fixture
def answer(sandbox):
    """Answer a task's question, and return what that was about."""

    def give(task, approved=True, note=None):
        info = task.info()
        assert info.waiting_on, info.error
        (task.approve if approved else task.reject)(note=note)
        sandbox.drain(skip_waits=True)
        return info.waiting_on[0].about

    return give
