"""Where in a run a node is, in terms that a replay finds again."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig

from rtq._replay.digests import digest
from rtq.contrib._agent_runs import RunIdentity

# LangChain copies the other keys of `configurable` into traces.
_KEY = "__rtq_scope"

_lock = threading.Lock()


@dataclass
class Scope:
    """One run of a graph, or of a subgraph."""

    run: RunIdentity
    outer: Position | None = None
    """The node that the subgraph is."""
    visits: dict[str, dict[int, int]] = field(default_factory=dict)
    """For each node: the number of its visit in each of LangGraph's supersteps."""

    @staticmethod
    def is_in(config: RunnableConfig) -> bool:
        return _KEY in config.get("configurable", {})

    def put_in(self, config: RunnableConfig | None) -> RunnableConfig:
        config = config or {}
        return {**config, "configurable": {**config.get("configurable", {}), _KEY: self}}


class Position(NamedTuple):
    """The key has no name in it, and counts visits to the node and not supersteps. So a renamed or
    inserted node has the key of a stored one, which holds the task. It moves no other node."""

    scope: Scope
    name: str
    """Such as "research/search", for a node of the subgraph "research"."""
    key: str

    @property
    def id(self) -> str:
        return f"{self.name} {self.key}"

    @classmethod
    def of(cls, config: RunnableConfig) -> Position:
        scope: Scope = config["configurable"][_KEY]
        facts: dict[str, Any] = config["metadata"]
        node = facts["langgraph_node"]
        with _lock:
            visits = scope.visits.setdefault(node, {})
            visit = visits.setdefault(facts["langgraph_step"], len(visits) + 1)
        # The path has the number of a Send, or the node whose error this one handles.
        path = [each for each in facts["langgraph_path"][1:] if each != node]
        if outer := scope.outer:
            return cls(scope, f"{outer.name}/{node}", digest(outer.key, visit, path))
        return cls(scope, node, digest(visit, path))
