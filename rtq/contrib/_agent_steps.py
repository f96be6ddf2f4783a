"""The step options of an agent's model calls and tools, as every adapter takes them.

    Adapter(needs=["llm"], max_failures=3, tools={"*": {"timeout": 30}, "book": {"undo": cancel}})

Keywords are for model calls. `tools` has the options for each tool by name, and under "*" for all.
A tool with False in place of its options is not a step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

from rtq._calls import step_options
from rtq._calls.options import suggest_name
from rtq._calls.step_options import StepOptions
from rtq._calls.undo_handlers import AnyHandler
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState
from rtq._replay.step_timeout import note_pool_call

T = TypeVar("T")

ToolOptions: TypeAlias = Mapping[str, StepOptions[Any] | Literal[False]]

_ALL = "*"
_FOR_ANY_REQUEST = ("max_failures", "backoff", "timeout")


class ModelOptions(TypedDict, total=False):
    """A step's options, but for `cost`, which an adapter takes in its own terms."""

    max_failures: int | None
    backoff: units.Duration | None
    timeout: units.Duration | None
    needs: str | Iterable[str] | Mapping[str, int] | None
    once: bool | None
    undo: str | AnyHandler | None


class AgentSteps:
    """The options are checked at once, so that a mistake shows when the app is imported."""

    def __init__(
        self,
        model: Mapping[str, object],
        tools: ToolOptions | None,
        cost: Callable[[Any], units.Amount] | units.Amount | None = None,
        tokens: str | None = None,
        stream: bool = False,
    ) -> None:
        fixed = None if cost is None or callable(cost) else units.amount("cost", cost)
        self._model = _checked("the model", model if fixed is None else {**model, "cost": fixed})
        self._tools = by_name("tool", tools)
        if self._tools.get(_ALL) is False:
            raise units.refuse('the options under "*"', "a dict of a step's options", False)
        if not isinstance(stream, bool):
            raise units.refuse("stream", "True or False", stream)
        self.streams = stream
        self.tokens = None if tokens is None else units.resource_name("tokens", tokens)
        """The resource against whose rate the model's tokens count."""
        self.price: Callable[[Any], units.Amount] | None = (
            cost if callable(cost) else None if fixed is None else lambda _: fixed
        )
        """What a response costs. If this is None, its listed price applies."""

    def require_known_tools(self, names: Iterable[str]) -> None:
        """A misspelt name would silently leave its tool without `once` or `undo`."""
        if unknown := self._tools.keys() - {_ALL, *(known := sorted(names))}:
            hint = suggest_name(min(unknown), known)
            raise InvalidInput(f"tools= has options for {min(unknown)!r}, which is no tool{hint}")

    def is_step(self, tool: str, own: object = None) -> bool:
        return self._tools.get(tool, own) is not False

    def model_needs(self, resource: str | None) -> bool:
        return resource in self._model.get("needs", ())

    def for_model(self) -> dict[str, Any]:
        return dict(self._model)

    def for_asking_the_model(self) -> dict[str, Any]:
        """For a request that generates nothing, such as a count of tokens."""
        return _only(_FOR_ANY_REQUEST, self._model)

    def for_tool(self, name: str, own: object = None) -> dict[str, Any]:
        """`own` has any options that the tool's definition gives. Those under its name win.

        A tool that names no needs has none, so its errors never count against the model's breaker.
        """
        given = {} if own is None else _checked(f"the tool {name!r}", own)
        return {"needs": []} | self._under(_ALL) | given | self._under(name)

    def for_handoff(self, name: str) -> dict[str, Any]:
        """The model calls a handoff as it does a tool, but the options under "*" do not apply."""
        return {"needs": []} | self._under(name)

    def for_asking_a_toolset(self) -> dict[str, Any]:
        """For a request that runs no tool, such as for an MCP server's list of them."""
        return {"needs": []} | _only(_FOR_ANY_REQUEST, self._under(_ALL))

    def _under(self, name: str) -> dict[str, Any]:
        return self._tools.get(name) or {}


def by_name(noun: str, given: ToolOptions | None) -> dict[str, dict[str, Any] | Literal[False]]:
    """Check the step options of each tool, or of each of a graph's nodes."""
    if not isinstance(given := {} if given is None else given, Mapping):
        raise units.refuse(f"{noun}s", f"a dict of each {noun}'s step options, by its name", given)
    return {
        name: False if each is False else _checked(f"the {noun} {name!r}", each)
        for name, each in given.items()
    }


@contextmanager
def advising_on_waits(advice: str) -> Iterator[None]:
    """If a tool that is a step tries to wait, replace rtq's advice with this."""
    try:
        yield
    except InvalidState as error:
        problem, _, usual = str(error).partition("; ")
        if usual == "do that in the handler":
            error.args = (f"{problem}; {advice}",)
        raise


def _checked(subject: str, options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise units.refuse(f"the options of {subject}", "a dict of a step's options", options)
    try:
        checked = step_options.check(options)
    except InvalidInput as error:
        raise InvalidInput(f"for {subject}, {error}") from None
    given = dict(options)
    if "needs" in checked:  # It may be one name, or an iterator that can be read only once.
        given["needs"] = checked.get("weights") or checked["needs"]
    else:
        given.pop("needs", None)
    return given


def _only(names: Iterable[str], options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


class ToolThreads(ThreadPoolExecutor):
    """For a sync tool with a `timeout`, whose next try must wait until its thread has ended."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        note_pool_call(call := super().submit(fn, *args, **kwargs))
        return call
