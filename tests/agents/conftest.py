import pytest
from pydantic_ai import Agent

import rtq
from rtq.contrib.pydantic_ai import Durable
from tests.agents.models import model_of
from tests.agents.provider import MODELS, Provider
from tests.support.sandboxes import audited_sandbox


@pytest.fixture
def sandbox(app, shared_server):
    with audited_sandbox(app, shared_server) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def _provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(_provider, monkeypatch):
    for name, value in _provider.environment.items():
        monkeypatch.setenv(name, value)
    _provider.reset()
    return _provider


@pytest.fixture(params=MODELS)
def model(request, provider):
    return model_of(request.param)


@pytest.fixture
def make_agent(request, provider):
    """Its model is the test's `model`, or else OpenAI's. Its tool `add` notes each call."""

    def make(model=None, name="a", capabilities=(), durable=None, **options):
        if not model and "model" in request.fixturenames:
            model = request.getfixturevalue("model")
        capabilities = [*capabilities, durable or Durable()]
        agent = Agent(model or model_of("openai"), name=name, capabilities=capabilities, **options)
        agent.added = []

        @agent.tool_plain
        async def add(a: int, b: int = 1) -> int:
            agent.added.append(a)
            return a + b

        return agent

    return make


@pytest.fixture
def replayed(app, sandbox):
    """Run an async function in a task, and then again in a replay, which must return the same."""

    def run(function, **options):
        returned = []

        @app.task(name="replayed", **options)
        async def handler():
            returned.append(await function())
            await rtq.current().asleep("1h")

        run.task = handler.enqueue()
        sandbox.drain(skip_waits=True)
        run.task.result(timeout=0)
        assert len(returned) >= 2
        assert returned[-1] == returned[0]
        return returned[0]

    return run
