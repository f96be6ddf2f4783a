"""Durable pydantic-ai agents: `Agent(model, name="researcher", capabilities=[Durable()])`."""

from rtq._core import extras

extras.require("pydantic-ai", "pydantic_ai")

from rtq.contrib.pydantic_ai._durable import Durable  # noqa: E402

__all__ = ["Durable"]
