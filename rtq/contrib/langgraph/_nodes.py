"""A graph's nodes, routers and subgraphs, as they run inside a task."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import RetryPolicy

from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._replay.failures import failure_of
from rtq.contrib._agent_calls import Caller
from rtq.contrib._agent_steps import AgentSteps, ToolOptions, by_name
from rtq.contrib.langgraph import _tools
from rtq.contrib.langgraph._messages import with_ids
from rtq.contrib.langgraph._positions import Position, Scope
from rtq.contrib.langgraph._watch import DURABLE
from rtq.contrib.langgraph._work import InTask, Work

Graph: TypeAlias = CompiledStateGraph[Any, Any, Any, Any]

# What `create_agent` and `create_react_agent` call the nodes that call their models.
_MODEL_NODES = ("model", "agent")
_LIBRARIES = ("langchain.", "langgraph.")


class GraphSteps:
    """The step options of each node."""

    def __init__(
        self, agent: AgentSteps, nodes: ToolOptions | None, model_nodes: Iterable[str] | None
    ) -> None:
        if isinstance(model_nodes, str):
            raise units.refuse("model_nodes", "a list of the names of nodes", model_nodes)
        listed = None if model_nodes is None else set(model_nodes)
        self.agent, self._nodes = agent, by_name("node", nodes)
        self._model_nodes = _MODEL_NODES if listed is None else listed
        self.tools: set[str] = set()
        self._unseen = {*self._nodes, *(listed or ())}

    def for_node(self, name: str) -> dict[str, Any] | None:
        self._unseen.discard(name)
        if (own := self._nodes.get(name, {})) is False:
            return None
        return (self.agent.for_model() if name in self._model_nodes else {"needs": []}) | own

    def is_model_node(self, name: str) -> bool:
        return name in self._model_nodes

    def may_call_models(self, name: str) -> bool:
        """Otherwise the model's options would silently not apply."""
        has_options = bool(self.agent.for_model().keys() - {"cost"})
        return name in self._model_nodes or name in self._nodes or not has_options

    def require_known_names(self) -> None:
        self.agent.require_known_tools(self.tools)
        if self._unseen:
            raise InvalidInput(
                f"the graph has no node {min(self._unseen)!r} that runs a function; "
                "the options of a ToolNode's tools go in tools="
            )


def with_steps(graph: Graph, steps: GraphSteps) -> Graph:
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        raise InvalidInput(
            f"a task cannot stop at the breakpoints of the graph {graph.name!r}; "
            "call interrupt() in a node instead"
        )
    nodes, routed = {}, _with_routers(graph, steps)
    for name, node in graph.nodes.items():
        changes: dict[str, Any] = {"writers": routed.nodes[name].writers}
        changes["metadata"] = {**(node.metadata or {}), DURABLE: name}
        if isinstance(node.bound, Pregel):
            changes["bound"] = _Subgraph(_subgraph(node.bound, steps))
        elif isinstance(node.bound, ToolNode):
            steps.tools.update(node.bound.tools_by_name)
            changes["bound"] = _tools.StepToolNode(node.bound, steps.agent, graph.channels)
        elif name != START:
            policies = node.retry_policy or graph.retry_policy
            changes["bound"] = _Node(name, node.bound, steps, graph, policies)
            changes["retry_policy"] = [
                each._replace(retry_on=partial(_was_retryable, each, at))
                for at, each in enumerate(policies)
            ]
        nodes[name] = node.copy(changes)
    return graph.copy({"nodes": nodes})


def _subgraph(graph: Any, steps: GraphSteps) -> Graph:
    if not isinstance(graph, CompiledStateGraph):
        raise InvalidInput(f"the subgraph {graph.name!r} is no StateGraph, so it cannot be durable")
    if graph.checkpointer:
        raise InvalidInput(
            f"the subgraph {graph.name!r} keeps a thread of its own, which a task does not store; "
            "compile it with no checkpointer"
        )
    # One that is durable already keeps its own options.
    nodes = getattr(graph, "step_nodes", None) or with_steps(graph, steps).nodes
    return with_nodes(graph, nodes)


def with_nodes(graph: Graph, nodes: dict[str, Any]) -> Graph:
    """A plain graph. It has no cache, since a node that is skipped would leave no step."""
    fields = {k: v for k, v in vars(graph).items() if k not in ("step_nodes", "__orig_class__")}
    fields.update(nodes=nodes, cache=None)
    return CompiledStateGraph(**fields)


def _with_routers(graph: Graph, steps: GraphSteps) -> Graph:
    """The graph compiled anew, with its conditional edges as steps. A library's own are left out,
    since those depend on the state alone."""
    builder = copy.copy(graph.builder)
    builder.nodes, builder.branches = copy.copy(builder.nodes), defaultdict(dict)
    for node, branches in graph.builder.branches.items():
        for at, (name, branch) in enumerate(branches.items()):
            function = getattr(branch.path, "func", None)
            if not str(getattr(function, "__module__", "")).startswith(_LIBRARIES):
                branch = branch._replace(path=_Router(node, at, branch.path, steps))
            builder.branches[node][name] = branch
    return builder.compile()


class _Node(InTask):
    def __init__(
        self, name: str, own: Any, steps: GraphSteps, graph: Graph, policies: Iterable[RetryPolicy]
    ) -> None:
        self._name, self._own, self._steps = name, own, steps
        self._channels, self._policies = graph.channels, policies
        self._options = steps.for_node(name)

    async def run(self, caller: Caller, input: Any, config: RunnableConfig) -> Any:
        at = Position.of(config)
        work = Work(
            *(caller, at.scope.run, self._steps.agent, at.name, at.key, self._own, input),
            options=self._options,
            as_no_step=f"nodes={{{self._name!r}: False}}",
            is_model_node=self._steps.is_model_node(self._name),
            may_call_models=self._steps.may_call_models(self._name),
            describe_error=lambda error: [_is_retryable(each, error) for each in self._policies],
        )
        return with_ids(
            await work.result(input, config), self._channels, caller, at.scope.run, at.id
        )


def _is_retryable(policy: RetryPolicy, error: Exception) -> bool:
    rule: Any = policy.retry_on
    if callable(rule) and not isinstance(rule, type):
        return bool(rule(error))
    return isinstance(error, rule if isinstance(rule, type) else tuple(rule))


def _was_retryable(policy: RetryPolicy, position: int, error: Exception) -> bool:
    """A replay has no original error, so each policy's verdict is stored with the failure."""
    failure = failure_of(error)
    if failure is None or failure.data is None:
        return _is_retryable(policy, error)
    return any(failure.data[position : position + 1])


class _Router(InTask):
    """A conditional edge may call a model or read the clock, and a replay must go the same way."""

    def __init__(self, node: str, position: int, own: Any, steps: GraphSteps) -> None:
        self._own, self._steps = own, steps
        self._suffix = f".route{position + 1 if position else ''}"
        self._name = node + self._suffix
        self._options = steps.for_node(self._name)

    async def run(self, caller: Caller, input: Any, config: RunnableConfig) -> Any:
        at = Position.of(config)
        name = at.name + self._suffix
        work = Work(
            *(caller, at.scope.run, self._steps.agent, name, at.key, self._own, input),
            options=self._options,
            may_call_models=self._steps.may_call_models(self._name),
        )
        return await work.result(input, config)


class _Subgraph(InTask):
    """It is no step, so that its nodes are, and they can wait without a slot."""

    def __init__(self, own: Graph) -> None:
        self._own = own

    async def run(self, caller: Caller, input: Any, config: RunnableConfig) -> Any:
        at = Position.of(config)
        input = with_ids(input, self._own.channels, caller, at.scope.run, at.id)
        return await caller.call(self._own, "invoke", input, Scope(at.scope.run, at).put_in(config))
