"""A handler's arguments as the fields of a form, worked out from their JSON Schema."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rtq._calls.published import HandlerInfo
from rtq._codec.json_input import NotJson, json_or_text, read_json
from rtq._core.errors import InvalidInput
from rtq._operator.secrets import masked_schema

_Schema = Mapping[str, Any]

_DEEPEST_GROUP = 2
_BLANK = object()


@dataclass(frozen=True)
class Field:
    key: str
    """Its name in the form."""
    name: str
    control: str
    """text, line, choice, json, any or group."""
    type: str
    """In words."""
    is_required: bool
    description: str = ""
    default: str = ""
    choices: list[Any] = field(default_factory=list)
    members: list[Field] = field(default_factory=list)

    def value(self, form: Mapping[str, str]) -> object:
        if self.control == "group":
            is_untouched = not any(form[key] for key in form if key.startswith(f"{self.key}."))
            return _BLANK if is_untouched and not self.is_required else _given(self.members, form)
        if text := form.get(self.key, "").replace("\r\n", "\n"):
            return self._parse(text)
        if self.is_required:
            raise InvalidInput(f"{self.name} needs a value")
        return _BLANK

    def _parse(self, text: str) -> object:
        if self.control == "text":
            return text
        if self.control == "any":
            return json_or_text(self.name, text)
        try:
            value = read_json(self.name, text)
        except NotJson:
            value = _BLANK
        expected = _PYTHON_TYPES.get(self.type.partition(" ")[0])
        if value is _BLANK or not (expected is None or value is None or type(value) in expected):
            as_json = ", written as JSON" if self.control == "json" else ""
            raise InvalidInput(f"{self.name} must be of type {self.type}{as_json}")
        return value


_PYTHON_TYPES = {"integer": (int,), "number": (int, float), "list": (list,), "object": (dict,)}


def _resolved(schema: object, shared: _Schema) -> _Schema:
    """Without references, and without the choice of None, since a field may be left blank."""
    if not isinstance(schema, dict):
        return {}
    own = {name: value for name, value in schema.items() if name not in ("$ref", "anyOf")}
    choices = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if "$ref" in schema:
        return {**shared.get(schema["$ref"].rpartition("/")[2], {}), **own}
    if len(choices) == 1:
        return {**_resolved(choices[0], shared), **own}
    if choices and all(each.get("type") in ("number", "string") for each in choices):
        return {"type": "string", "format": "decimal", **own}  # As a float, it would lose digits.
    return own


def _control_and_type(schema: _Schema, shared: _Schema, depth: int) -> tuple[str, str]:
    match schema:
        case {"enum": _} | {"type": "boolean"}:
            return "choice", ""
        case {"type": "string"}:
            return "text", schema.get("format", "text")
        case {"type": "integer" | "number" as kind}:
            return "line", kind
        case {"type": "object", "properties": members} if members and depth < _DEEPEST_GROUP:
            return "group", schema.get("title", "")
        case {"type": "object"}:
            return "json", "object"
        case {"type": "array"}:
            item = _resolved(schema.get("items"), shared).get("type")
            return "json", f"list of {item}s" if isinstance(item, str) else "list"
    return "any", "JSON or text"


def _fields_of(schema: _Schema, shared: _Schema, prefix: str, depth: int) -> list[Field]:
    found = []
    for name, raw in schema["properties"].items():
        own, key = _resolved(raw, shared), f"{prefix}.{name}"
        control, type = _control_and_type(own, shared, depth)
        found.append(
            Field(
                key,
                name,
                control,
                type,
                is_required=name in schema.get("required", ()),
                description=own.get("description", ""),
                default=json.dumps(own["default"], ensure_ascii=False) if "default" in own else "",
                choices=own.get("enum", [True, False]) if control == "choice" else [],
                members=_fields_of(own, shared, key, depth + 1) if control == "group" else [],
            )
        )
    return found


def fields(handler: HandlerInfo) -> list[Field]:
    listed = handler.parameters.listed
    starred = {"VAR_POSITIONAL": {"type": "array"}, "VAR_KEYWORD": {"type": "object"}}
    named = handler.schema["properties"]
    properties = {name: named.get(name) or starred.get(kind) for name, kind, *_ in listed}
    # A default is only a field's placeholder, so its mask is never submitted.
    schema = masked_schema({**handler.schema, "properties": properties})
    return _fields_of(schema, schema.get("$defs", {}), "argument", 0)


def _given(wanted: list[Field], form: Mapping[str, str]) -> dict[str, Any]:
    return {each.name: value for each in wanted if (value := each.value(form)) is not _BLANK}


def read(handler: HandlerInfo, form: Mapping[str, str]) -> tuple[list[Any], dict[str, Any]]:
    """Arguments go by position until one is left blank, and by name from there on."""
    given, args, kwargs = _given(fields(handler), form), list[Any](), dict[str, Any]()
    for position, (name, kind, *_) in enumerate(handler.parameters.listed):
        if name not in given:
            continue
        if kind == "VAR_KEYWORD":
            kwargs |= given[name] or {}
        elif "POSITIONAL" in kind and position == len(args):
            args += (given[name] or []) if kind == "VAR_POSITIONAL" else [given[name]]
        elif "KEYWORD" in kind:
            kwargs[name] = given[name]
        else:
            raise InvalidInput(f"{name} goes by position, so those before it need values too")
    return args, kwargs
