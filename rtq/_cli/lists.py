"""A file with one id, tenant or schedule on each line."""

from __future__ import annotations

import json
from typing import Any

import click

from rtq._core import units
from rtq._core.errors import InvalidInput

_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_BOM = "\ufeff"


def _name(where: str, line: str) -> str:
    # Quotes may be a spreadsheet's, or part of the name. A wrong guess would act on someone else.
    if line[0] in _QUOTES and line[-1] in _QUOTES:
        raise InvalidInput(
            f"{where} is in quotes; remove them, or if they are part of the name, take the line "
            "out and give that name on the command line"
        )
    return units.name(where, line)


def parse(file: str, data: bytes) -> list[str]:
    """Every line is checked first, so that a command never acts on a part of its list."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"line {number} of {file} is not UTF-8; save it as UTF-8") from None
    # Files that were joined may each have begun with a BOM.
    lines = enumerate((line.lstrip(_BOM).strip() for line in text.splitlines()), 1)
    names = (_name(f"line {number} of {file}", line) for number, line in lines if line)
    return list(dict.fromkeys(names))


class _Names(click.ParamType):  # type: ignore[type-arg]
    name = "file"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return parse(value, click.File("rb").convert(value, param, ctx).read())


NAMES = _Names()
