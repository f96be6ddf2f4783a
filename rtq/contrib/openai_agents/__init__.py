"""Durable agents of the OpenAI Agents SDK: `Runner.run(durable(agent), prompt)`."""

from rtq._core import extras

extras.require("openai-agents", "agents", "genai_prices")

from rtq.contrib._agent_runs import run_id  # noqa: E402
from rtq.contrib.openai_agents._agent import durable  # noqa: E402
from rtq.contrib.openai_agents._session import durable_session  # noqa: E402

__all__ = ["durable", "durable_session", "run_id"]
