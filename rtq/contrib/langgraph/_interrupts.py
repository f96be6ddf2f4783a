"""`interrupt(value)` as a question. After each answer LangGraph runs the node again from its top,
and its interrupts return the answers so far."""

import contextvars
import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphBubbleUp
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt

from rtq._codec import values
from rtq._core.text import clip
from rtq.contrib._agent_calls import Caller

_MAX_QUESTION = 2000

_inner_answers: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar(
    "rtq_inner_answers", default=None
)
"""Inside a node's step: the answers so far for graphs that the node calls, by their keys."""


class Verdict(dict[str, Any]):
    """What `interrupt` returns. A rejection is false, so that `if interrupt(...):` is safe."""

    def __bool__(self) -> bool:
        return bool(self.get("approved"))


class Unanswered(GraphBubbleUp):
    """A step cannot wait. So a graph inside a node's step leaves its question to that node."""

    def __init__(self, key: str, value: Any) -> None:
        super().__init__(key, value)
        self.key, self.value = key, value


@contextmanager
def answering(answers: dict[str, Any]) -> Iterator[None]:
    outer = _inner_answers.set(answers)
    try:
        yield
    finally:
        _inner_answers.reset(outer)


def shown_value(value: Any) -> Any:
    """An interrupt's value as plain data. It is only shown, and never rebuilt."""
    return values.decode(values.encode("the interrupt's value", _storable(value)), secrets=True)


def _storable(value: Any) -> Any:
    return value if values.is_storable("the interrupt's value", value) else values.flattened(value)


async def answer_to(caller: Caller, asker: str, value: Any, key: str) -> dict[str, Any]:
    if (known := _inner_answers.get()) is not None:
        if key not in known:
            raise Unanswered(key, value)
        return Verdict(known[key])
    words: Any = value.get("question") if isinstance(value, dict) else value
    has_words = isinstance(words, str) and words.strip()
    question = clip(words, _MAX_QUESTION) if has_words else f"May {asker} go on?"
    answer = await caller.ask(question, value, key)
    reply = Verdict(approved=answer.approved, note=answer.note)
    if isinstance(value, dict) and "action_requests" in value:  # HumanInTheLoopMiddleware asked.
        rejection = {"type": "reject"} | ({"message": answer.note} if answer.note else {})
        decision = {"type": "approve"} if answer else rejection
        reply["decisions"] = [decision] * len(value["action_requests"])
    return reply


def with_answers(config: RunnableConfig, answers: Sequence[Any]) -> RunnableConfig:
    """A config under which `interrupt` returns these answers, one by one.

    LangGraph's own resume gives a node one list of answers, so tools that run at once in a node
    could take each other's. So this resumes a small graph instead, and takes that graph's config.
    """
    if not answers:
        return config
    resumed = contextvars.Context().run(_resume, answers)
    own = config["configurable"]
    kept = {name: v for name, v in own.items() if isinstance(v, Runtime) or name == "thread_id"}
    return {**config, "configurable": own | resumed | kept}


class _Kept:
    """A serializer that keeps copies of the objects, so that an answer stays a `Verdict`."""

    def __init__(self) -> None:
        self._objects: dict[bytes, Any] = {}

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        kept = copy.deepcopy(obj)
        self._objects[key := b"%d" % id(kept)] = kept
        return "kept", key

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return copy.deepcopy(self._objects[data[1]])


class _Empty(TypedDict):
    pass


def _resume(answers: Sequence[Any]) -> dict[str, Any]:
    graph = _asking_graph().copy({"checkpointer": InMemorySaver(serde=_Kept())})
    taken: dict[str, Any] = {}
    input: Any = {}
    for count in range(len(answers) + 1):
        is_last = count == len(answers)
        settings = {"thread_id": "answers", "__asks": 0 if is_last else count + 1, "__taken": taken}
        result = graph.invoke(input, {"configurable": settings}, durability="exit")
        if not is_last:
            input = Command(resume={result["__interrupt__"][0].id: answers[count]})
    return taken


@cache
def _asking_graph() -> Any:
    def ask(state: _Empty, config: RunnableConfig) -> None:
        settings = config["configurable"]
        for _ in range(settings["__asks"]):
            interrupt(None)
        settings["__taken"].update(settings)

    return StateGraph(_Empty).add_node("ask", ask).add_edge(START, "ask").compile()
