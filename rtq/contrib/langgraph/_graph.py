"""`durable`, and the graph that it returns.

A replay runs the graph from its start, and each finished node returns its stored update. So no
checkpoint is stored, and a run's storage grows only with what its nodes add.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, closing, suppress
from typing import Any, NamedTuple, TypeVar, Unpack, cast

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from rtq._api import current
from rtq._attempts.endings import Fatal
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.units import Amount
from rtq._replay.digests import digest
from rtq.contrib._agent_calls import Caller, run_sync
from rtq.contrib._agent_runs import RunFinder, agents_in_use, take_run_id
from rtq.contrib._agent_steps import AgentSteps, ModelOptions, ToolOptions
from rtq.contrib.langgraph._messages import with_ids
from rtq.contrib.langgraph._nodes import Graph, GraphSteps, with_nodes, with_steps
from rtq.contrib.langgraph._positions import Scope
from rtq.contrib.langgraph._threads import Thread, open_thread

G = TypeVar("G", bound=Graph)


def durable(
    graph: G,
    *,
    cost: Callable[[AIMessage], Amount] | Amount | None = None,
    tools: ToolOptions | None = None,
    nodes: ToolOptions | None = None,
    model_nodes: Iterable[str] | None = None,
    tokens: str | None = None,
    stream: bool = False,
    **options: Unpack[ModelOptions],
) -> G:
    """A copy of a compiled graph. Inside a task, each run of a node and each call in a `ToolNode`
    is a step, and `interrupt(value)` asks a person. Outside a task, it runs as usual.

    The options of `ctx.step`, such as `needs` and `max_failures`, apply to the `model_nodes`: by
    default "model" and "agent". Another node's go in `nodes`, under its name. A tool's go in
    `tools`, under its name or "*" for all. A node or a tool with False there is not a step. It may
    wait, ask and spawn, and runs again at every replay.

    `cost` gives what a model's message counts against budgets; by default, its price in US dollars.
    `tokens` names a resource against whose rate the model's tokens count. With `stream`, the
    model's text goes to the task's stream as it comes.
    """
    if not isinstance(graph, CompiledStateGraph) or isinstance(graph, DurableGraph):
        raise units.refuse("graph", "a compiled StateGraph that is not durable yet", graph)
    steps = GraphSteps(AgentSteps(options, tools, cost, tokens, stream), nodes, model_nodes)
    in_task = with_steps(graph, steps)
    steps.require_known_names()
    fields = {name: each for name, each in vars(graph).items() if name != "__orig_class__"}
    made = agents_in_use[graph.get_name()] = DurableGraph(step_nodes=in_task.nodes, **fields)
    return cast(G, made)


class _Run(NamedTuple):
    graph: Graph
    input: Any
    config: RunnableConfig
    options: dict[str, Any]
    thread: Thread | None


class DurableGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """LangGraph's other ways to run a graph, such as `invoke`, all call `stream` or `astream`."""

    def __init__(self, *, step_nodes: dict[str, Any], **fields: Any) -> None:
        super().__init__(**fields)
        self.step_nodes = step_nodes

    def stream(self, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        if not current.find():
            yield from super().stream(input, config, **options)
            return
        run = run_sync(self._begin(Caller(is_async=False), input, config, options))
        chunks: Any = run.graph.stream(run.input, run.config, **run.options)
        with closing(chunks):
            yield from chunks
        if run.thread:
            run_sync(run.thread.save())

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        run = None
        if current.find():
            run = await self._begin(Caller(is_async=True), input, config, options)
            chunks: Any = run.graph.astream(run.input, run.config, **run.options)
        else:
            chunks = super().astream(input, config, **options)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
        if run and run.thread:
            await run.thread.save()

    async def _begin(self, caller: Caller, input: Any, given: Any, options: dict[str, Any]) -> _Run:
        _require_durable_call(input, options)
        config = ensure_config(given)
        is_in_node = Scope.is_in(config)
        place = caller.journal.activity.tree.place()
        finding = RunFinder.current().begin(self.get_name(), _prompt(input), take_run_id(), place)
        scope = Scope(await caller.run(finding))

        graph, thread = with_nodes(self, self.step_nodes), None
        if self.checkpointer and not is_in_node:
            thread = await open_thread(caller, scope.run, graph, config)
            graph.checkpointer, options = thread.memory, options | {"durability": "exit"}
        input = with_ids(input, self.channels, caller, scope.run, "input")
        return _Run(graph, input, scope.put_in(config if is_in_node else given), options, thread)


def _require_durable_call(input: Any, options: dict[str, Any]) -> None:
    if isinstance(input, Command) and input.resume is not None:
        raise Fatal("in a task, a person answers each interrupt, so there is nothing to resume")
    if options.get("interrupt_before") or options.get("interrupt_after"):
        raise Fatal("a task cannot stop at a breakpoint; call interrupt() in a node instead")


def _prompt(input: Any) -> str | None:
    with suppress(InvalidInput):  # A run with other input than data is known by its order.
        return digest(input)
    return None
