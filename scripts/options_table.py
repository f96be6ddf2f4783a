"""Rewrite the table of options in docs/reference/api.md from rtq/_calls/options.py."""

import re
from pathlib import Path

from rtq._calls.option import Option
from rtq._calls.options import OPTIONS

PAGE = Path(__file__).parents[1] / "docs/reference/api.md"
HEAD = "| Option | Default | Meaning |\n|---|---|---|\n"


def row(option: Option) -> str:
    name = f"[`{option.name}`]({option.see})" if option.see else f"`{option.name}`"
    default = "none" if option.default in (None, ()) else f"`{option.default!r}`".replace("'", '"')
    return f"| {name} | {default} | {option.description} |\n"


def with_fresh_table(page: str) -> str:
    before, after = re.split(rf"{re.escape(HEAD)}(?:\|.*\n)*", page)
    return before + HEAD + "".join(map(row, OPTIONS.values())) + after


if __name__ == "__main__":
    PAGE.write_text(with_fresh_table(PAGE.read_text()))
