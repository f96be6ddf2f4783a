"""pydantic-ai's own suite for durable engines, on a real Redis."""

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import rtq
from rtq.contrib.pydantic_ai import Durable


class Engine:
    """Its task fails once the agent has run, so that each retry is a recovery."""

    name = "rtq"

    def __init__(self, app, sandbox):
        self.app, self.sandbox = app, sandbox

        @app.task(name="run")
        async def run(prompt):
            try:
                self.output = (await self.agent.run(prompt)).output
            except Exception as error:
                self.output = error
            raise rtq.Fatal

        self.handler = run

    def durability(self):
        return Durable()

    async def run(self, agent, prompt):
        self.agent = agent
        return await self.finish(await self.handler.aenqueue(prompt))

    async def recover(self, run, *, after=None):
        task = self.app.get(run.id)
        await task.aretry(from_step=None if after is None else run.units[after])
        return await self.finish(task)

    async def finish(self, task):
        self.output = None
        assert await self.sandbox.adrain() == 1
        assert (await task.ainfo()).error == "Fatal"
        steps = await task.asteps()
        failed = [step.name for step in steps if step.error]
        return EngineRun(task.id, self.output, [s.name for s in steps if not s.error], [], failed)


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, app, sandbox):
        return Engine(app, sandbox)
