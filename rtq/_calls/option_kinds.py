"""The kinds of value that task options take: how each is typed, checked, stored and shown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date
from typing import Any, Literal, TypeAlias

from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.text import is_printable, storable

Checked: TypeAlias = dict[str, Any]
"""Options under their stored names, in plain values. None undoes a handler's option."""
Schema: TypeAlias = dict[str, Any]

NO_ARGUMENTS = "is called with no arguments, and finds the failed task in ctx.parents"

_STRING: Schema = {"type": "string"}
_NUMBER_OR_STRING: Schema = {"anyOf": [{"type": "number"}, _STRING]}
_STRINGS: Schema = {"anyOf": [_STRING, {"type": "array", "items": _STRING}]}
_YES_OR_NO = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MAX_WITH_REPEATS = 1_000_000  # An endless iterator may never yield a new item.


class Kind:
    """In each method, `field` is the option's stored name, and `label` is its name in an error."""

    placeholder = "NAME"
    """Stands for the value in the CLI's help."""
    typed_as: Literal["text", "switch", "list", "pairs"] = "text"
    """Which sort of flag the CLI gives it, and which control the console does."""
    schema = _STRING
    """How a plan writes it."""
    limits = ""
    suffix = ""
    """Ends the stored name."""

    def read(self, typed: Any) -> object:
        """The value that a person means by this text, or by this list or dict of texts."""
        return typed

    def check(self, label: str, value: Any) -> object:
        """The value to store. Raises `InvalidInput`."""
        raise NotImplementedError

    def store(self, field: str, label: str, value: object) -> Checked:
        return {field: self.check(label, value)}

    def clear(self, field: str) -> Checked:
        return {field: None}

    def load(self, field: str, options: Checked) -> Any:
        return options.get(field)

    def show(self, stored: Any) -> Any:
        """What `load` returned, as a plan would write it."""
        return stored


class Name(Kind):
    def __init__(self, placeholder: str = "NAME") -> None:
        self.placeholder = placeholder

    def check(self, label: str, value: object) -> str:
        return units.name(label, value)


class Key(Kind):
    """Unlike a name, it may have spaces."""

    placeholder = "KEY"
    limits = "text of 1 to 512 printable characters"

    def check(self, label: str, value: object) -> str:
        if not (isinstance(value, str) and 0 < len(value) <= 512 and is_printable(value)):
            raise units.refuse(label, f"a key: {self.limits}", value)
        return str.__str__(value)


def _as_whole(typed: Any) -> object:
    """Spreadsheets and models write 5 as 5.0, "5" or +5."""
    with suppress(TypeError, ValueError):
        if (number := float(typed)).is_integer():
            return int(number)
    return typed


class Whole(Kind):
    placeholder = "N"

    def __init__(self, low: int, high: int) -> None:
        self._low, self._high = low, high
        self.limits = f"from {low:,} to {high:,}"
        self.schema = {"type": "integer", "minimum": low, "maximum": high}

    def read(self, typed: Any) -> object:
        return _as_whole(typed)

    def check(self, label: str, value: object) -> int:
        return units.whole(label, value, self._low, self._high)


class Money(Kind):
    placeholder = "AMOUNT"
    schema = _NUMBER_OR_STRING

    def check(self, label: str, value: object) -> str:
        return units.amount(label, value)


class Length(Kind):
    """A length of time."""

    placeholder = "DURATION"
    schema = _NUMBER_OR_STRING
    suffix = "_ms"

    def __init__(self, *, may_be_zero: bool = False) -> None:
        self._to_ms = units.duration_ms if may_be_zero else units.positive_duration_ms

    def read(self, typed: Any) -> object:
        with suppress(ValueError):
            return float(typed)  # JSON may write seconds as 1e-05.
        return typed

    def check(self, label: str, value: object) -> int:
        return self._to_ms(label, value)

    def show(self, stored: int) -> str | float:
        """Text such as "1h30m", or seconds if the text would be rounded."""
        text = units.format_duration(stored / 1000)
        return text if units.unbounded_ms("a duration", text) == stored else stored / 1000


class Instant(Kind):
    placeholder = "MOMENT"

    def check(self, label: str, value: object) -> int:
        return units.moment_ms(label, value)

    def show(self, stored: int) -> str:
        return units.from_ms(stored).isoformat()


class Deadline(Kind):
    """A duration, which is stored as NAME_ms, or a moment, which is stored as NAME_at."""

    placeholder = "DURATION|MOMENT"
    schema = _NUMBER_OR_STRING
    suffix = "_ms"

    def store(self, field: str, label: str, value: object) -> Checked:
        length, instant = self.clear(field)
        if isinstance(value, date) or (isinstance(value, str) and re.match(r"\s*\d{4}-", value)):
            return {length: None, instant: Instant().check(label, value)}
        return {length: Length().check(label, value), instant: None}

    def clear(self, field: str) -> Checked:
        return {field: None, field.removesuffix("_ms") + "_at": None}

    def load(self, field: str, options: Checked) -> tuple[str, int] | None:
        """The stored name that is in use, and its value."""
        used = (name for name in self.clear(field) if options.get(name) is not None)
        return next(((name, options[name]) for name in used), None)

    def show(self, stored: tuple[str, int]) -> str | float:
        name, ms = stored
        return Length().show(ms) if name.endswith("_ms") else Instant().show(ms)


class Choice(Kind):
    """The first choice is the default, and is not stored."""

    def __init__(self, *choices: str) -> None:
        self._choices = choices
        self.placeholder = "|".join(choices)
        self.schema = {"enum": list(choices)}

    def check(self, label: str, value: object) -> str | None:
        if value not in self._choices:
            raise units.refuse(label, " or ".join(map(repr, self._choices)), value)
        return next((each for each in self._choices[1:] if each == value), None)


class Switch(Kind):
    """Stored as 1 or 0, and only if it differs from `usual`."""

    typed_as = "switch"

    def __init__(self, *, usual: bool) -> None:
        self._usual = usual
        self.schema = {"type": "boolean"}

    def read(self, typed: Any) -> object:
        return _YES_OR_NO.get(str(typed).lower(), typed)

    def check(self, label: str, value: object) -> int | None:
        if not isinstance(value, bool):
            raise units.refuse(label, "True or False", value)
        return None if value == self._usual else int(value)

    def show(self, stored: int) -> bool:
        return bool(stored)


def _distinct(label: str, value: Any, limit: int, check: Callable[[Any], str]) -> list[str]:
    """The items of a list, each once. A single item counts as a list."""
    if isinstance(value, str) or hasattr(value, "id"):
        value = [value]
    if not isinstance(value, Iterable) or isinstance(value, bytes):
        raise units.refuse(label, "a list", value)
    items: dict[str, None] = {}
    for count, item in enumerate(value, 1):
        items[check(item)] = None
        if len(items) > limit or count > _MAX_WITH_REPEATS:
            raise InvalidInput(f"{label} takes at most {limit:,} items, and got more")
    return list(items)


class Tasks(Kind):
    placeholder = "ID"
    typed_as = "list"
    schema = _STRINGS

    def __init__(self, most: int) -> None:
        self._most = most
        self.limits = f"up to {most:,}"

    def check(self, label: str, value: object) -> list[str]:
        def id_of(item: object) -> str:
            if not (isinstance(item, str) or hasattr(item, "id")):
                raise units.refuse(f"each item of {label}", "a task, a call or an id", item)
            return units.name(f"an id in {label}", getattr(item, "id", item))

        return _distinct(label, value, self._most, id_of)


class Resources(Kind):
    """A list of names, or a mapping from names to weights. The weights are stored apart."""

    placeholder = "RESOURCE"
    typed_as = "list"

    def __init__(self, most: int) -> None:
        self._most = most
        self.limits = f"up to {most}"
        weights = {"type": "object", "additionalProperties": {"type": "integer"}}
        self.schema = {"anyOf": [*_STRINGS["anyOf"], weights]}

    def read(self, typed: Any) -> object:
        if isinstance(typed, dict):
            return {name: _as_whole(weight) for name, weight in typed.items()}
        return typed

    def check(self, label: str, value: object) -> list[str]:
        return _distinct(label, value, self._most, lambda item: units.resource_name(label, item))

    def store(self, field: str, label: str, value: object) -> Checked:
        names = self.check(label, value)
        if not (isinstance(value, Mapping) and value):
            return {field: names}
        weights = {
            name: units.whole(f"the weight of {name} in {label}", weight, 1, units.MAX_WEIGHT)
            for name, weight in zip(names, value.values(), strict=True)
        }
        return {field: names, "weights": weights}

    def load(self, field: str, options: Checked) -> dict[str, int | None] | None:
        """Each name, with its weight if it was given one."""
        if field not in options:
            return None
        return {name: options.get("weights", {}).get(name) for name in options[field]}

    def show(self, stored: dict[str, int | None]) -> list[str] | dict[str, int]:
        if not any(stored.values()):
            return list(stored)
        return {name: weight or 1 for name, weight in stored.items()}


class Headers(Kind):
    placeholder = "NAME=VALUE"
    typed_as = "pairs"

    def __init__(self, most: int, most_characters: int) -> None:
        self._most, self._most_characters = most, most_characters
        self.limits = f"up to {most}, with {most_characters:,} characters in all"
        self.schema = {"type": "object", "additionalProperties": _STRING}

    def check(self, label: str, value: object) -> dict[str, str]:
        if not (isinstance(value, Mapping) and len(value) <= self._most):
            raise units.refuse(label, f"a dict of at most {self._most} texts", value)
        for name, text in value.items():
            units.name("a header's name", name)
            if not (isinstance(text, str) and storable(text) == text):
                # The message leaves out the value, which may be a secret.
                raise InvalidInput(f"the header {name!r} must be text, got a {type(text).__name__}")
        if sum(len(name) + len(text) for name, text in value.items()) > self._most_characters:
            raise InvalidInput(f"headers take at most {self._most_characters:,} characters in all")
        return {str.__str__(name): str.__str__(text) for name, text in value.items()}

    def show(self, stored: dict[str, str]) -> dict[str, str]:
        """The values are masked, since code often takes them from its environment."""
        return dict.fromkeys(stored, "***")


class FailureHandler(Kind):
    """Stored as the handler's name, its options, and whether it is known only by that name."""

    placeholder = "HANDLER"

    def check(self, label: str, value: Any) -> list[Any]:
        if isinstance(value, str):
            return [units.name(label, value), {}, True]
        if not hasattr(value, "prepare"):
            raise units.refuse(label, "a handler, or the name of one", value)
        try:
            template = value.prepare()._template
        except InvalidInput as error:
            raise InvalidInput(f"{label} {NO_ARGUMENTS}, but {error}") from None
        if template.options.get("id") or template.after:
            raise InvalidInput(
                f"{label} takes a handler with no id or after: each failure has a task"
            )
        return [template.name, template.options, template.by_name]

    def show(self, stored: list[Any]) -> str:
        return str(stored[0])
