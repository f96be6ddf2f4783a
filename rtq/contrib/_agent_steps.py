"""The step options of an agent's model calls and tools, as every adapter takes them.

    Adapter(needs=["llm"], max_failures=3, tools={"*": {"timeout": 30}, "book": {"undo": cancel}})

Keywords are for model calls. `tools` has the options for each tool by name, and under "*" for all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias, TypedDict, TypeVar

from rtq._calls import step_options
from rtq._calls.step_options import StepOptions
from rtq._calls.undo_handlers import AnyHandler
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._replay.step_timeout import note_pool_call

T = TypeVar("T")

ToolOptions: TypeAlias = Mapping[str, StepOptions[Any]]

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

    def __init__(self, model: Mapping[str, object], tools: ToolOptions | None) -> None:
        if not isinstance(tools := {} if tools is None else tools, Mapping):
            raise units.refuse("tools", "a dict of each tool's step options, by its name", tools)
        self._model = _checked("the model", model)
        self._tools = {name: _checked(f"the tool {name!r}", each) for name, each in tools.items()}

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
        return {"needs": []} | self._tools.get(_ALL, {}) | given | self._tools.get(name, {})

    def for_asking_a_toolset(self) -> dict[str, Any]:
        """For a request that runs no tool, such as for an MCP server's list of them."""
        return {"needs": []} | _only(_FOR_ANY_REQUEST, self._tools.get(_ALL, {}))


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
