"""Following a JSON Schema down into a value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

_MAX_REFERENCES = 8


class SchemaPlace:
    """What a schema allows at one place in a value. If it says nothing, anything is allowed."""

    def __init__(self, schemas: Iterable[Any], definitions: dict[str, Any]) -> None:
        self._definitions = definitions
        self.choices = list({id(each): each for each in self._resolve(schemas)}.values())
        """The alternatives, with references and unions resolved."""

    @classmethod
    def of(cls, schema: dict[str, Any]) -> SchemaPlace:
        return cls([schema], schema.get("$defs", {}))

    def _resolve(self, schemas: Iterable[Any], depth: int = 0) -> Iterator[dict[str, Any]]:
        for schema in schemas:
            if isinstance(schema, dict) and depth < _MAX_REFERENCES:
                inner = [
                    each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())
                ]
                if "$ref" in schema:
                    inner.append(self._definitions.get(schema["$ref"].rpartition("/")[2]))
                yield from self._resolve(inner, depth + 1) if inner else [schema]

    def member(self, key: str) -> SchemaPlace:
        found = (
            each.get("properties", {}).get(key, each.get("additionalProperties"))
            for each in self.choices
        )
        return SchemaPlace(found, self._definitions)

    def item(self, position: int) -> SchemaPlace:
        found = (
            (each.get("prefixItems", [])[position:] or [each.get("items")])[0]
            for each in self.choices
        )
        return SchemaPlace(found, self._definitions)

    @cached_property
    def kinds(self) -> set[str]:
        """Each alternative's format, such as "uuid", or else its type, or else "any"."""
        choices = self.choices or [{}]
        return {str(each.get("format") or each.get("type", "any")) for each in choices}

    @property
    def values(self) -> list[dict[str, Any]]:
        """The alternatives other than null."""
        return [each for each in self.choices if each.get("type") != "null"]

    @property
    def takes_text(self) -> bool:
        """Is every value here written as text? A decimal is, since a float would lose digits."""
        return bool(self.values) and all(
            each.get("type") == "string"
            or each.get("format") == "decimal"
            or all(isinstance(choice, str) for choice in each.get("enum", [None]))
            for each in self.values
        )

    @property
    def fields(self) -> list[str]:
        """The keys that a model or a dataclass here has. Empty if other keys are allowed too."""
        models = self.values
        if any("properties" not in each or each.get("additionalProperties") for each in models):
            return []
        return [name for each in models for name in each["properties"]]


ANYWHERE = SchemaPlace([], {})
