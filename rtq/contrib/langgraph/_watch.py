"""What a node does through LangChain, as its callbacks tell: the text and the cost of its model
calls, and the calls that a replay would repeat."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from rtq._attempts.endings import Fatal
from rtq._core import units
from rtq._replay.branches import enclosing_step
from rtq._replay.failures import mark_counted
from rtq._replay.step_cost import running_cost
from rtq.contrib import _pricing
from rtq.contrib._agent_calls import Caller
from rtq.contrib._agent_steps import AgentSteps

DURABLE = "rtq_durable"
"""In the metadata of a durable node: its name. A graph that it calls inherits its metadata."""

_REPORT_SECONDS = 0.5

_watch: ContextVar[Watch | None] = ContextVar("rtq_graph_watch", default=None)


@dataclass
class _ModelCall:
    model: str | None
    prompt_characters: int
    is_shown: bool
    characters: int = 0
    has_streamed: bool = False


class Watch:
    """One run of a node's function, or of a tool's."""

    def __init__(
        self,
        caller: Caller,
        steps: AgentSteps,
        name: str,
        config: RunnableConfig,
        *,
        tool: str | None = None,
        is_step: bool = True,
        may_call_models: bool = True,
    ) -> None:
        self.cost, self.tokens = Decimal(), 0
        self.unstored: str | None = None
        """What to do about the first tool, model or graph that it called outside an inner step."""
        self.tool, self.namespace = tool, config["metadata"].get("langgraph_checkpoint_ns")
        self._caller, self._steps, self._name = caller, steps, name
        self._is_step, self._may_call_models = is_step, may_call_models
        self._step, self._own_cost = enclosing_step.get(), running_cost.get()
        self._calls: dict[UUID, _ModelCall] = {}
        self._lock, self._report_at = threading.Lock(), 0.0

    def note_call(
        self, what: str, advice: str = "move it to a node of its own, or a ctx.step"
    ) -> None:
        if enclosing_step.get() != self._step:
            return
        self.unstored = self.unstored or f"it calls {what}, so {advice}"
        if not self._is_step:
            raise Fatal(f"every replay would repeat a call of {self._name!r}; {self.unstored}")

    def note_tool_error(self, error: Exception) -> None:
        """A node may call a model and a tool. The tool's error is no news of the node's needs."""
        facts = self._caller.journal.facts
        if self._is_step and not self.tool and enclosing_step.get() == self._step:
            report = facts.classify_in(error, facts.lane_with([]))
            if report.outcome == "error":
                mark_counted(error, report)

    def begin_model_call(self, id: UUID, prompt: object, facts: dict[str, Any]) -> None:
        self.note_call("a model")
        if not self._may_call_models and enclosing_step.get() == self._step:
            raise Fatal(
                f"the node {self._name!r} calls a model, but the model's options do not apply to "
                "it; list it in durable(graph, model_nodes=[...])"
            )
        model = (facts.get("metadata") or {}).get("ls_model_name")
        is_shown = self._steps.streams and TAG_NOSTREAM not in (facts.get("tags") or ())
        self._calls[id] = _ModelCall(model, len(str(prompt)), is_shown)
        if self._is_charged() and self._steps.price is None:
            _pricing.listed_price(model, _pricing.Tokens())  # Under a budget, it must have one.

    def note_text(self, id: UUID, text: str) -> None:
        call = self._calls[id]
        call.characters, call.has_streamed = call.characters + len(text), True
        if call.is_shown and text:
            self._caller.context.emit(text)
        if time.monotonic() > self._report_at:
            self._report()

    def end_model_call(self, id: UUID, replies: list[AIMessage]) -> None:
        call = self._calls[id]
        if not call.has_streamed:
            self.note_text(id, "".join(each.text for each in replies))
        del self._calls[id]
        # Several replies to one request each carry the usage of the whole request.
        self._charge(call, replies[0] if replies else AIMessage(""))

    def fail_model_call(self, id: UUID) -> None:
        if (call := self._calls.pop(id, None)) and call.has_streamed:
            with suppress(Exception):
                self._charge(call, AIMessage(""))

    def _charge(self, call: _ModelCall, reply: AIMessage) -> None:
        reply = _with_usage(call, reply)
        assert reply.usage_metadata
        price = self._price(call, reply) if self._is_charged() else 0
        with self._lock:
            self.cost += price
            self.tokens += reply.usage_metadata["total_tokens"]
        self._report()

    def _is_charged(self) -> bool:
        """A step inside the node that has a cost of its own pays for its own calls."""
        return running_cost.get() is self._own_cost

    def _price(self, call: _ModelCall, reply: AIMessage) -> Decimal:
        if self._steps.price:
            return Decimal(units.amount("cost", self._steps.price(reply)))
        usage = reply.usage_metadata
        assert usage
        cache = usage.get("input_token_details", {})
        read, written = cache.get("cache_read") or 0, cache.get("cache_creation") or 0
        tokens = _pricing.Tokens(usage["input_tokens"], usage["output_tokens"], read, written)
        return _pricing.listed_price(call.model, tokens)

    def _report(self) -> None:
        """The step is charged this if it fails, or if its worker dies."""
        self._report_at = time.monotonic() + _REPORT_SECONDS
        if not (self._own_cost and self._is_charged()):
            return
        # A cost function that cannot price half a reply must not break the stream.
        with suppress(Exception):
            open_calls = [each for each in [*self._calls.values()] if each.has_streamed]
            so_far = (self._price(each, _with_usage(each, AIMessage(""))) for each in open_calls)
            self._own_cost.report(sum(so_far, self.cost))


def _with_usage(call: _ModelCall, reply: AIMessage) -> AIMessage:
    """Most providers count tokens only at the end of a stream, and some never do."""
    if reply.usage_metadata and reply.usage_metadata["total_tokens"]:
        return reply
    sent = _pricing.estimated_tokens(call.prompt_characters)
    got = _pricing.estimated_tokens(call.characters + len(str(reply.tool_calls or "")))
    usage = {"input_tokens": sent, "output_tokens": got, "total_tokens": sent + got}
    return reply.model_copy(update={"usage_metadata": usage})


@contextmanager
def watching(watch: Watch) -> Iterator[None]:
    outer = _watch.set(watch)
    try:
        yield
    finally:
        _watch.reset(outer)


class _Callbacks(BaseCallbackHandler):
    """One for all nodes, so that a node inside another does not report its calls twice."""

    run_inline = raise_error = True

    def on_chat_model_start(
        self, serialized: Any, messages: Any, *, run_id: UUID, **facts: Any
    ) -> None:
        self.on_llm_start(serialized, [each.text for each in messages[0]], run_id=run_id, **facts)

    def on_llm_start(self, serialized: Any, prompts: Any, *, run_id: UUID, **facts: Any) -> None:
        if watch := _watch.get():
            watch.begin_model_call(run_id, prompts, facts)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **rest: Any) -> None:
        if watch := _watch.get():
            watch.note_text(run_id, str(chunk.text if chunk else token))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **rest: Any) -> None:
        if watch := _watch.get():
            replies = response.generations[0]
            watch.end_model_call(
                run_id, [getattr(e, "message", AIMessage(e.text)) for e in replies]
            )

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **rest: Any) -> None:
        if watch := _watch.get():
            watch.fail_model_call(run_id)

    def on_tool_start(self, serialized: Any, input_str: str, **facts: Any) -> None:
        if (watch := _watch.get()) and (name := serialized.get("name")) != watch.tool:
            watch.note_call(f"the tool {name!r}")

    def on_tool_error(self, error: BaseException, **rest: Any) -> None:
        if (watch := _watch.get()) and isinstance(error, Exception):
            watch.note_tool_error(error)

    def on_chain_start(self, serialized: Any, inputs: Any, **facts: Any) -> None:
        """A node that starts in another namespace belongs to a graph that this node has called."""
        watch, metadata = _watch.get(), facts.get("metadata") or {}
        namespace = metadata.get("langgraph_checkpoint_ns")
        is_durable = metadata.get(DURABLE) == metadata.get("langgraph_node")
        if watch and namespace != watch.namespace and not is_durable:
            watch.note_call("a graph", "make that graph durable too")


class _StreamingCallbacks(BaseCallbackHandler):
    """A chat model streams its reply if one of its callback handlers has these two methods."""

    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    def tap_output_aiter(self, run_id: UUID, output: Any) -> Any:
        return output


CALLBACKS, STREAMING = _Callbacks(), _StreamingCallbacks()
