"""A graph's own checkpointer, which carries a thread from one task to the next.

A replay runs the graph from its start, so it must not see what an earlier attempt wrote. The run
therefore works on a copy of the thread in memory. One step notes where the thread began, and
another saves the copy once the run has ended.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from rtq._api.context import Context
from rtq._attempts.endings import Fatal
from rtq.contrib._agent_calls import Caller
from rtq.contrib._agent_runs import PerAttempt, RunIdentity


class _Memory(InMemorySaver):
    def __init__(self, own: BaseCheckpointSaver[Any]) -> None:
        super().__init__(serde=own.serde)
        self.own = own
        self.saved_as: str | None = None
        """The id of the checkpoint in the graph's own checkpointer that this is a copy of."""

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.own.get_next_version(current, channel)


class _Memories(PerAttempt):
    """A later run on the same thread goes on from the copy. A checkpointer in a worker's memory
    may have lost what the earlier run saved."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.by_thread: dict[tuple[int, str], _Memory] = {}


@dataclass
class Thread:
    caller: Caller
    run: RunIdentity
    id: Any
    memory: _Memory

    def config(self, checkpoint_id: str | None = None) -> RunnableConfig:
        at = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
        return {"configurable": {"thread_id": self.id, "checkpoint_ns": "", **at}}

    async def copy_from(self, checkpoint_id: str) -> None:
        found = await self.caller.call(self.memory.own, "get_tuple", self.config(checkpoint_id))
        if found is None:
            raise Fatal(
                f"the graph's checkpointer has lost the checkpoint at which the thread {self.id!r} "
                "was when this run began; use one that all workers share, and that keeps history"
            )
        versions = found.checkpoint["channel_versions"]
        self.memory.put(self.config(), found.checkpoint, found.metadata, versions)

    async def save(self) -> None:
        async def put() -> str:
            last = self.memory.get_tuple(self.config())
            assert last
            parent, versions = (
                self.config(self.memory.saved_as),
                last.checkpoint["channel_versions"],
            )
            await self.caller.call(
                self.memory.own, "put", parent, last.checkpoint, last.metadata, versions
            )
            return last.checkpoint["id"]

        self.memory.saved_as = await self.caller.step(
            self.run, "thread.save", "save", put, {"needs": []}
        )


async def open_thread(
    caller: Caller, run: RunIdentity, graph: Any, config: RunnableConfig
) -> Thread:
    settings, own = (
        (graph.config or {}).get("configurable", {}) | config["configurable"],
        graph.checkpointer,
    )
    if "thread_id" not in settings or "checkpoint_id" in settings:
        raise Fatal(
            "in a task, a graph with a checkpointer needs a thread_id, and no checkpoint_id"
        )
    if any(isinstance(each, DeltaChannel) for each in graph.channels.values()):
        raise Fatal("a task cannot save a DeltaChannel to a checkpointer; use a plain reducer")
    thread = Thread(caller, run, settings["thread_id"], _Memory(own))

    async def latest() -> str | None:
        found = await caller.call(own, "get_tuple", thread.config())
        return found.checkpoint["id"] if found else None

    began_at = await caller.step(run, "thread.open", "open", latest, {"needs": []})
    memories, key = _Memories.current().by_thread, (id(own), str(thread.id))
    if began_at and key in memories and memories[key].saved_as == began_at:
        thread.memory = memories[key]
    elif began_at:
        await thread.copy_from(began_at)
    thread.memory.saved_as, memories[key] = began_at, thread.memory
    return thread
