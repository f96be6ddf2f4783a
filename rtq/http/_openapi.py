"""The OpenAPI document. FastAPI describes the routes, and this adds what they read or stream."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from fastapi import APIRouter, Request, Response
from fastapi.security import HTTPBearer
from pydantic import TypeAdapter

from rtq._calls.calls import COMMAND
from rtq._calls.published import HandlerInfo, Published
from rtq._codec.json_output import MAX_EXACT_INTEGER
from rtq._models.sequences import SequenceEntry
from rtq._models.tasks import StreamEntry
from rtq._operator.changing import single_task
from rtq._operator.secrets import masked_schema
from rtq._plans import schema as plan_schema
from rtq.http._caller import key_holder
from rtq.http._json import reference, reply
from rtq.http._routes.schedules import NewSchedule
from rtq.http._routes.tasks import NewAnswer
from rtq.http._routes.tokens import NewCallback, NewToken

Schema: TypeAlias = dict[str, Any]

router = APIRouter(include_in_schema=False)

_OF_A_CALL = ("handler", "args", "kwargs")
_DIGITS = {"type": "string", "pattern": "^-?[0-9]+$"}
# The keywords whose value is a schema or a list of them, and those that have one for each name.
_WITH_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_WITH_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs")


def _rewritten(schema: Any, rewrite: Callable[[Schema], Schema]) -> Any:
    if isinstance(schema, list):
        return [_rewritten(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: _rewritten(schema[key], rewrite) for key in _WITH_SCHEMAS if key in schema}
    for key in schema.keys() & _WITH_NAMED_SCHEMAS:
        inner[key] = {name: _rewritten(each, rewrite) for name, each in schema[key].items()}
    return rewrite(schema | inner)


def _for_clients(schema: Schema, prefix: str) -> Schema:
    """A part of a handler's schema, as a generated client should see it."""
    # `decimal` is rtq's own keyword. A generator takes a field that has a default for required, and
    # a discriminator would name the definitions by their old names.
    schema = {k: v for k, v in schema.items() if k not in ("decimal", "default", "discriminator")}
    if "$ref" in schema:
        return schema | reference(prefix + _identifier(schema["$ref"].rpartition("/")[2]))
    low, high = schema.get("minimum", -(2**63)), schema.get("maximum", 2**63)
    if (
        schema.get("type") == "integer"
        and "enum" not in schema
        and max(-low, high) > MAX_EXACT_INTEGER
    ):
        return schema if "const" in schema else {"anyOf": [schema, _DIGITS]}
    return schema


def _identifier(name: str) -> str:
    """OpenAPI allows few characters in a schema's name. Different names stay different."""
    return re.sub(r"[^A-Za-z0-9_]", lambda found: f"-{ord(found[0]):x}-", name)


def _schemas_of(handler: HandlerInfo, options: Schema) -> Iterator[tuple[str, Schema]]:
    """The schema of a task of this handler, and then those of the types that it refers to."""
    name = f"handler.{_identifier(handler.name)}"
    kwargs = _rewritten(masked_schema(handler.schema), lambda it: _for_clients(it, f"{name}."))
    definitions, listed = kwargs.pop("$defs", {}), handler.parameters.listed
    by_position = [each for each in listed if "POSITIONAL" in each.kind]
    items = [kwargs["properties"].get(each.name, {}) for each in by_position]
    has_rest = bool(by_position) and by_position[-1].kind == "VAR_POSITIONAL"
    rest = {"items": items.pop().get("items", {})} if has_rest else {"maxItems": len(items)}
    args = {"type": "array", **({"prefixItems": items} if items else {}), **rest}
    unnamed = {each.name for each in by_position if "KEYWORD" not in each.kind}
    kwargs["properties"] = {k: v for k, v in kwargs["properties"].items() if k not in unnamed}
    kwargs["required"] = [each for each in kwargs.get("required", ()) if each not in unnamed]
    own = {"handler": {"type": "string", "const": handler.name}, "args": args, "kwargs": kwargs}
    task = {"type": "object", "description": handler.doc, "required": ["handler"]}
    yield name, task | {"properties": own | options, "additionalProperties": False}
    for each, definition in definitions.items():
        yield f"{name}.{_identifier(each)}", definition


def _more_schemas(handlers: list[HandlerInfo]) -> dict[str, Schema]:
    any_task = plan_schema.task(commands=False)
    fields = any_task["properties"]
    found = {f"option.{name}": fields[name] for name in fields if name not in _OF_A_CALL}
    options = {name.removeprefix("option."): reference(name) for name in found}
    choices = []
    for handler in handlers:
        schemas = dict(_schemas_of(handler, options))
        choices.append(reference(next(iter(schemas))))
        found |= schemas
    found["NewTask"] = {"anyOf": choices} if choices else any_task
    found["Plan"] = plan_schema.head(plan_schema.listed(reference("NewTask")), commands=False)
    found["Signal"] = {"description": "Any value."}
    found |= {it.__name__: TypeAdapter(it).json_schema() for it in (StreamEntry, SequenceEntry)}
    for model in (NewAnswer, NewCallback, NewSchedule, NewToken):
        found[model.__name__] = _rewritten(
            model.model_json_schema(), lambda it: {k: v for k, v in it.items() if k != "default"}
        )
    found["NewSchedule"]["properties"]["task"] = reference("NewTask")
    return found


async def _handlers(request: Request) -> list[HandlerInfo]:
    """There are none for a request without the key, since handlers' names and docs are private."""
    if not (bearer := await HTTPBearer(auto_error=False)(request)):
        return []
    service = (await key_holder(request, bearer)).service
    found = service.own_publications | await service.run(single_task.publications({}))
    published = Published(found)
    return [published[name] for name in sorted(found) if name != COMMAND]


@router.get("/openapi.json")
async def document(request: Request) -> Response:
    routes = request.app.openapi()
    schemas = routes["components"]["schemas"] | _more_schemas(await _handlers(request))
    about = "Fetch this document with the API's key to get each handler's types."
    return reply(
        routes
        | {
            "info": routes["info"] | {"description": about},
            "servers": [{"url": request.scope.get("root_path") or "/"}],
            "components": routes["components"] | {"schemas": schemas},
        }
    )
