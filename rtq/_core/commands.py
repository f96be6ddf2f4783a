"""The arguments of a command task."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from rtq._core import units, values
from rtq._core.errors import InvalidInput

Word: TypeAlias = "str | os.PathLike[str]"


def _word(option: str, value: object) -> str:
    word = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(word, str) or "\0" in word:
        raise units.refuse(option, "text with no NUL character", value)
    return word


def _environment(env: object) -> dict[str, str]:
    # Values may be secrets, so no message quotes them.
    if not isinstance(env, Mapping):
        raise InvalidInput("env must map variables' names to text")
    for name, value in env.items():
        if not (isinstance(name, str) and re.fullmatch(r"[^=\0]+", name)):
            raise InvalidInput("each name in env must be text with no '='")
        if not isinstance(value, str) or "\0" in value:
            raise InvalidInput(f"env[{name!r}] must be text with no NUL character")
    return dict(env)


def _pattern(pattern: object) -> str:
    try:
        return re.compile(_word("outage_pattern", pattern)).pattern
    except re.error as error:
        raise units.refuse("outage_pattern", f"a regular expression ({error})", pattern) from None


def encode_command(
    argv: Sequence[Word],
    *,
    cwd: Word | None = None,
    env: Mapping[str, str] | None = None,
    outage_pattern: str | None = None,
) -> bytes:
    if not isinstance(argv, list | tuple) or not argv or not argv[0]:
        rule = "a list of the program and its arguments, such as ['echo', 'hi']; there is no shell"
        raise units.refuse("the command", rule, argv)
    kwargs: dict[str, Any] = {}
    if cwd is not None:
        kwargs["cwd"] = _word("cwd", cwd)
    if env:
        kwargs["env"] = _environment(env)
    if outage_pattern is not None:
        kwargs["outage_pattern"] = _pattern(outage_pattern)
    words = [_word("each word of the command", word) for word in argv]
    return values.encode_arguments((words,), kwargs)
