"""Rewriting a tool's input schema into the part of JSON Schema that every client understands."""

from __future__ import annotations

from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]

_NOT_LISTS = [{"type": name} for name in ("string", "number", "boolean", "null", "object")]
# Gemini wants a type for the items of every array, so the nesting has to end somewhere. A plan
# that is given as text may nest lists to any depth.
_LIST_DEPTH = 3


def _any_value(list_depth: int) -> Schema:
    lists = [{"type": "array", "items": _any_value(list_depth - 1)}] if list_depth else []
    return {"anyOf": [*_NOT_LISTS, *lists]}


def portable(schema: Schema) -> Schema:
    """The schema without keywords that some clients refuse. The server still checks them all."""
    return _rewrite(schema, schema.get("$defs", {}))


def _rewrite(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    found = {key: value for key, value in schema.items() if key != "$defs"}
    # google-genai drops the description of "X or null". Leaving the argument out says the same.
    if found.get("default", ...) is None:
        del found["default"]
        if len(found.get("anyOf", ())) == 2 and found["anyOf"][1] == {"type": "null"}:
            found = found.pop("anyOf")[0] | found
    if "$ref" in found:
        found = definitions[found.pop("$ref").rpartition("/")[2]] | found
    # google-genai raises on `additionalProperties: false`, and {} is the default anyway.
    if isinstance(others := found.pop("additionalProperties", None), dict) and others:
        found["additionalProperties"] = _rewrite(others, definitions)
    if "properties" in found:
        fields = found["properties"].items()
        found["properties"] = {name: _rewrite(each, definitions) for name, each in fields}
    if "items" in found:
        found["items"] = _rewrite(found["items"], definitions)
    if "anyOf" in found:
        found["anyOf"] = [_rewrite(each, definitions) for each in found["anyOf"]]
    elif "type" not in found:
        # Given no type, some clients send every value as text.
        found |= {"type": "string"} if "enum" in found else _any_value(_LIST_DEPTH)
    return found
