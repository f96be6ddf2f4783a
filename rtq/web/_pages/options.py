"""A task's options as the fields of a form, worked out from their declarations."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from rtq._calls import options as task_options
from rtq._calls.option import Option
from rtq._calls.options import OPTIONS, Checked
from rtq._core.errors import InvalidInput
from rtq.web._pages.arguments import Field


def _field(option: Option, declared: Mapping[str, Any]) -> Field:
    kind, default = option.kind, declared.get(option.name, option.default)
    choices = ["true", "false"] if kind.typed_as == "switch" else kind.schema.get("enum", [])
    takes_lines = kind.typed_as in ("list", "pairs")
    if takes_lines:
        default = "\n".join(default or ()) or kind.placeholder
    elif not isinstance(default, str):
        default = "" if default is None else json.dumps(default)
    return Field(
        option.name,
        option.name,
        "choice" if choices else "code" if takes_lines else "line",
        "one per line" if takes_lines else "",
        description=option.description,
        default=default,
        choices={choice: choice for choice in choices},
    )


def fields(declared: Mapping[str, Any]) -> list[Field]:
    """`declared` has the handler's own options, as a plan would write them."""
    return [_field(option, declared) for option in OPTIONS.values()]


def _typed(option: Option, text: str) -> object:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if option.kind.typed_as != "pairs":
        return lines if option.kind.typed_as == "list" else text
    if not all("=" in line for line in lines):
        raise InvalidInput(f"each line of {option.name} must be {option.kind.placeholder}")
    return dict(line.split("=", 1) for line in lines)


def read(form: Mapping[str, str], problems: dict[str, str]) -> Checked:
    """What is wrong with a field goes into `problems`, under the option's name."""
    typed: dict[str, object] = {}
    for name, option in OPTIONS.items():
        if text := form.get(name, "").strip():
            try:  # Each is checked with those before it, since some must agree.
                task_options.check_typed(typed | {name: (value := _typed(option, text))})
                typed[name] = value
            except InvalidInput as error:
                problems[name] = str(error)
    return task_options.check_typed(typed)
