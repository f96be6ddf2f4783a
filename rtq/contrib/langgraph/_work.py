"""Running a node, a router or a tool as a step. One that interrupts takes a step for each round:
one up to each question, and one to its end."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from pydantic_core import to_jsonable_python

from rtq._attempts.endings import Fatal
from rtq._codec.annotations import NoLongerFits
from rtq._core.errors import StepFailed, StepInDoubt
from rtq._replay import inner_calls
from rtq._replay.branches import enclosing_step
from rtq._replay.digests import digest
from rtq._replay.failures import failure_of, keep_with
from rtq._replay.step_cost import running_cost
from rtq.contrib._agent_calls import Caller, run_sync
from rtq.contrib._agent_runs import RunIdentity
from rtq.contrib._agent_steps import AgentSteps, advising_on_waits
from rtq.contrib.langgraph import _interrupts
from rtq.contrib.langgraph._updates import Updates
from rtq.contrib.langgraph._watch import CALLBACKS, STREAMING, Watch, watching


# No retry policy, error handler or ToolNode catches a GraphBubbleUp.
class NodeFailed(StepFailed, GraphBubbleUp):
    pass


class NodeInDoubt(StepInDoubt, GraphBubbleUp):
    pass


class NodeRaised(ExceptionGroup[Exception], GraphBubbleUp):
    pass


class InTask(Runnable[Any, Any]):
    """Takes the place of a node's function, in sync and async runs alike."""

    @abstractmethod
    async def run(self, caller: Caller, input: Any, config: RunnableConfig) -> Any: ...

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_sync(self.run(Caller(is_async=False), input, config or {}))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self.run(Caller(is_async=True), input, config or {})


@dataclasses.dataclass
class Work:
    caller: Caller
    run: RunIdentity
    steps: AgentSteps
    name: str
    key: str
    runnable: Runnable[Any, Any]
    state: Any
    """What it is given. Its stored result may refer to that."""
    options: Mapping[str, Any] | None
    """None if it is not a step."""
    as_no_step: str | None = None
    """The argument of `durable` that would make it no step."""
    tool: str | None = None
    is_model_node: bool = False
    may_call_models: bool = True
    own_result: Callable[[Any], Any] = lambda result: result
    """Given its result, returns what its `undo` and its `cost` function get."""
    describe_error: Callable[[Exception], Any] = lambda error: None
    """Returns plain data, which is stored with a failure."""

    async def result(self, input: Any, config: RunnableConfig) -> Any:
        callbacks: Any = [CALLBACKS, STREAMING] if self.steps.streams else [CALLBACKS]
        try:
            return await self._rounds(input, merge_configs(config, {"callbacks": callbacks}))
        except GraphBubbleUp:
            raise
        except Exception as error:
            if self.caller.must_get_through(error):
                raise _bubbling(error) from None
            raise

    async def _rounds(self, input: Any, config: RunnableConfig) -> Any:
        rounds = _Rounds(self, input, config)
        while True:
            key = f"{self.key} {len(rounds.answers) + len(rounds.inner_answers)}"
            ended = await rounds.play(key)
            if "result" in ended:
                return ended["result"]
            question = f"{self.run.label} {digest(self.name, key)}"
            answer = await _interrupts.answer_to(self.caller, self.name, ended["asks"], question)
            if "for" in ended:
                rounds.inner_answers[ended["for"]] = answer
            else:
                rounds.answers.append(answer)
            rounds.calls_inside = rounds.calls_inside or ended.get("calls_inside")


class _Rounds:
    def __init__(self, work: Work, input: Any, config: RunnableConfig) -> None:
        self._work, self._input, self._config = work, input, config
        self._updates = Updates(work.state)
        self.answers: list[Any] = []
        self.inner_answers: dict[str, Any] = {}
        self.calls_inside: str | None = None
        """The row key of the earlier round that has stored steps inside it."""

    async def play(self, key: str) -> dict[str, Any]:
        work = self._work
        if work.options is None:
            if "result" not in (ended := await self._run(self._watch())):
                raise Fatal(
                    f"{work.name!r} is not a step, so an interrupt would repeat the steps in it; "
                    "call rtq.current().ask instead"
                )
            return ended
        options = dict(work.options)
        if (price := options.get("cost")) is None:
            options["cost"] = lambda stored: stored["cost"]
        elif callable(price):
            options["cost"] = lambda stored: next(map(price, self._own_result(stored)), 0)
        stored: dict[str, Any] = await work.caller.step(
            *(work.run, work.name, key, self._try, options),
            found_as=work.name,
            own_result=self._own_result,
        )
        try:
            if "result" in stored:
                return {"result": self._updates.load(stored["result"])}
        except NoLongerFits as error:
            work.caller.hold(error)
        return stored

    def _watch(self) -> Watch:
        work = self._work
        return Watch(
            *(work.caller, work.steps, work.name, self._config),
            tool=work.tool,
            is_step=work.options is not None,
            may_call_models=work.may_call_models,
        )

    def _own_result(self, stored: dict[str, Any]) -> tuple[Any, ...]:
        if "result" not in stored:
            return ()
        result = self._updates.load(stored["result"])
        return (to_jsonable_python(self._work.own_result(result), fallback=str),)

    async def _try(self) -> dict[str, Any]:
        work, journal = self._work, self._work.caller.journal
        step = journal.running[enclosing_step.get() or ""]
        self._updates.note_state()
        cost = running_cost.get()
        if cost and cost.is_budgeted and not (work.is_model_node or "cost" in (work.options or ())):
            # It has a cost only in case it calls a model. If it is stopped before it does, it must
            # not be charged what it has reserved.
            cost.report(0)
            await work.caller.run(journal.writer.flush())
        with ExitStack() as stack:
            stack.enter_context(_interrupts.answering(self.inner_answers))
            if work.as_no_step:
                stack.enter_context(advising_on_waits(f"pass {work.as_no_step} to durable"))
            if self.calls_inside:
                replay = stack.enter_context(inner_calls.continuing(journal, self.calls_inside))
                await work.caller.run(replay)
            watch = self._watch()
            try:
                ended = await self._run(watch)
            except Exception as error:
                keep_with(error, work.describe_error(error))
                raise
        await work.caller.count_tokens(work.steps, watch.tokens)
        if "result" in ended:
            ended["result"] = self._updates.dump(ended["result"])
        elif watch.unstored:
            raise Fatal(f"{work.name!r} would repeat a call after its interrupt; {watch.unstored}")
        elif step.has_inner_calls:
            ended["calls_inside"] = step.row_key
        if field := self._updates.changed_in_place():
            raise Fatal(
                f"{work.name!r} changed the state's {field!r} in place, and a replay would skip "
                "that change; let it return the new value"
            )
        return ended | {"cost": watch.cost}

    async def _run(self, watch: Watch) -> dict[str, Any]:
        config = _interrupts.with_answers(self._config, self.answers)
        outer = var_child_runnable_config.set(config)
        try:
            with watching(watch):
                result = await self._work.caller.call(
                    self._work.runnable, "invoke", self._input, config
                )
        except GraphInterrupt as raised:
            return {"asks": _interrupts.shown_value(raised.args[0][0].value)}
        except _interrupts.Unanswered as raised:
            return {"asks": raised.value, "for": raised.key}
        except ParentCommand as raised:  # A graph that it has called sends this one a command.
            result = dataclasses.replace(raised.args[0], graph=None)
        finally:
            var_child_runnable_config.reset(outer)
        return {"result": result}


def _bubbling(error: Exception) -> Exception:
    failure = failure_of(error)
    if not (failure and isinstance(error, StepFailed)):
        return NodeRaised("a node raised an exception", [error])
    own = (NodeInDoubt if isinstance(error, StepInDoubt) else NodeFailed)(error.name, error.error)
    vars(own).update(vars(error))
    return failure.attach_to(own)
