"""A handler's arguments as the fields of a form, worked out from their JSON Schema."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rtq._calls.published import HandlerInfo
from rtq._codec.json_input import json_or_text
from rtq._codec.places import SchemaPlace
from rtq._codec.schemas import problem_with
from rtq._core.errors import InvalidInput
from rtq._operator.secrets import masked_schema

_Schema = dict[str, Any]

_DEEPEST_GROUP = 2


@dataclass(frozen=True)
class Field:
    key: str
    """Its name in the form."""
    name: str
    control: str
    """text, line, code, choice or group."""
    type: str = ""
    """Its type, in words for a person."""
    is_required: bool = False
    description: str = ""
    default: str = ""
    choices: dict[str, Any] = field(default_factory=dict)
    """Each choice's value, by the text that the form sends for it."""
    members: list[Field] = field(default_factory=list)
    schema: _Schema = field(default_factory=dict)

    def read(self, text: str) -> object:
        """Parse and check the typed text, as the CLI and plans do."""
        if not text:
            raise InvalidInput(f"{self.name} needs a value")
        if text in self.choices:
            return self.choices[text]
        value = json_or_text(self.name, text, SchemaPlace.of(self.schema))
        if problem := problem_with(value, self.schema):
            raise InvalidInput(f"{self.name} does not fit: {problem}")
        return value


def _type_in_words(place: SchemaPlace) -> str:
    kinds = sorted(place.kinds - {"null"})
    if kinds == ["array"]:
        items = _type_in_words(place.item(0))
        return "JSON list" + ("" if "JSON" in items else f" of {items}")
    words = {"string": "text", "any": "JSON or text", "object": "JSON object", "array": "JSON list"}
    return " or ".join(words.get(kind, kind) for kind in kinds)


def _field(key: str, name: str, schema: _Schema, is_required: bool) -> Field:
    place = SchemaPlace.of(schema)
    only = place.values[0] if len(place.values) == 1 else {}
    members, choices, type = [], [], _type_in_words(place)
    if "enum" in only or only.get("type") == "boolean":
        control, choices, type = "choice", only.get("enum", [True, False]), ""
    elif only.get("properties") and key.count(".") <= _DEEPEST_GROUP:
        control, type = "group", only.get("title", "")
        members = _fields_of(only | {"$defs": schema["$defs"]}, key)
    elif place.kinds <= {"integer", "number", "decimal", "null"}:
        control = "line"
    else:
        control = "text" if place.takes_text else "code"
    return Field(
        key,
        name,
        control,
        type,
        is_required,
        description=schema.get("description") or only.get("description", ""),
        default=json.dumps(schema["default"], ensure_ascii=False) if "default" in schema else "",
        choices={json.dumps(choice): choice for choice in choices},
        members=members,
        schema=schema,
    )


def _fields_of(schema: _Schema, prefix: str) -> list[Field]:
    definitions, required = {"$defs": schema.get("$defs", {})}, schema.get("required", ())
    return [
        _field(f"{prefix}.{name}", name, own | definitions, name in required)
        for name, own in schema["properties"].items()
    ]


def fields(handler: HandlerInfo) -> list[Field]:
    properties = {}
    for name, kind, _ in handler.parameters.listed:
        one = {key: rule for key, rule in handler.schema_of(name).items() if key != "$defs"}
        starred = {
            "VAR_POSITIONAL": {"type": "array", "items": one},
            "VAR_KEYWORD": {"type": "object", "additionalProperties": one},
        }
        properties[name] = starred.get(kind, one)
    # A default is only a field's placeholder, so its mask is never submitted.
    return _fields_of(masked_schema(handler.schema | {"properties": properties}), "argument")


def _values(
    wanted: list[Field], form: Mapping[str, str], problems: dict[str, str]
) -> dict[str, Any]:
    """The typed values, by name. An optional field that was left blank is left out."""
    found: dict[str, Any] = {}
    for each in wanted:
        text = form.get(each.key, "").replace("\r\n", "\n")
        is_begun = any(form[key] for key in form if key.startswith(f"{each.key}."))
        if each.members and (is_begun or each.is_required):
            found[each.name] = _values(each.members, form, problems)
        elif text or each.is_required:
            try:
                found[each.name] = each.read(text)
            except InvalidInput as error:
                problems[each.key] = str(error)
    return found


def read(
    handler: HandlerInfo, form: Mapping[str, str], problems: dict[str, str]
) -> tuple[list[Any], dict[str, Any]]:
    """Arguments go by position until one is left blank, and by name from there on.

    What is wrong with a field goes into `problems`, under the field's key.
    """
    given, args, kwargs = _values(fields(handler), form, problems), list[Any](), dict[str, Any]()
    for position, (name, kind, _) in enumerate(handler.parameters.listed):
        if name not in given or problems:
            continue
        if kind == "VAR_KEYWORD":
            kwargs |= given[name]
        elif "POSITIONAL" in kind and position == len(args):
            args += given[name] if kind == "VAR_POSITIONAL" else [given[name]]
        elif "KEYWORD" in kind:
            kwargs[name] = given[name]
        else:
            problem = f"{name} goes by position, so those before it need values too"
            problems[f"argument.{name}"] = problem
    return args, kwargs
