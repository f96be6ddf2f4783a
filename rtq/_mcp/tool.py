"""A tool is an async function. Its parameters and its return type become its schemas."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from rtq._connections.link import Link
from rtq._connections.ops import Op
from rtq._core.errors import InvalidInput
from rtq._core.text import quote, suggest
from rtq._mcp.policy import Policy

T = TypeVar("T")
Function: TypeAlias = Callable[..., Awaitable[BaseModel]]
Effect: TypeAlias = Literal["reads", "adds", "alters"]

_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Request:
    """What a tool is called with, besides its arguments."""

    link: Link
    policy: Policy
    offered: Collection[str]
    """The names of the tools that the assistant has."""
    by: str
    report_progress: Callable[[float, float, str], Awaitable[None]]

    async def run(self, op: Op[T]) -> T:
        return await self.link.arun(op)


class _Untitled(GenerateJsonSchema):
    """Leaves out fields' titles, which only repeat their names and cost the model tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@dataclass(frozen=True)
class Tool:
    function: Function
    effect: Effect
    grant: str | None
    """The `--allow` that it needs."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    def is_offered(self, policy: Policy) -> bool:
        is_granted = self.grant is None or self.grant in policy.grants
        return is_granted and (self.effect == "reads" or not policy.read_only)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def _arguments(self) -> type[BaseModel]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        fields: dict[str, Any] = {
            each.name: (self._hints[each.name], ... if each.default is each.empty else each.default)
            for each in parameters
        }
        # Unknown arguments are refused. Otherwise a misspelt dry_run would submit the plan.
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)

    def input_schema(self) -> dict[str, Any]:
        return self._arguments.model_json_schema(schema_generator=_Untitled)

    def output_schema(self) -> dict[str, Any]:
        answer: type[BaseModel] = self._hints["return"]
        return answer.model_json_schema(schema_generator=_Untitled)

    async def call(self, request: Request, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            problems = dict.fromkeys(map(self._problem, error.errors()))
            raise InvalidInput("\n".join([*problems][:_PROBLEMS_SHOWN])) from None
        answer = await self.function(request, **dict(checked))
        return answer.model_dump(mode="json", exclude_none=True)

    def _problem(self, error: Mapping[str, Any]) -> str:
        """Word a validation error. pydantic's message repeats the value, which may be secret."""
        name, known = str(next(iter(error["loc"]), "")), self._arguments.model_fields
        if error["type"] != "extra_forbidden":
            return f"the argument {name}: {error['msg']}"
        hint = suggest(name, known) or f"; it takes {', '.join(known) or 'none'}"
        return f"{self.name} has no argument {quote(name)}{hint}"


def tool(effect: Effect, *, grant: str | None = None) -> Callable[[Function], Tool]:
    return lambda function: Tool(function, effect, grant)
