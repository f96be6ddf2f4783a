"""Durable LangGraph graphs: `durable(builder.compile()).invoke(state)`."""

from rtq._core import extras

extras.require("langgraph", "langgraph.graph", "genai_prices")

from rtq.contrib._agent_runs import run_id  # noqa: E402
from rtq.contrib.langgraph._graph import durable  # noqa: E402

__all__ = ["durable", "run_id"]
