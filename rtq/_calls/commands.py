"""The arguments of a command task."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from rtq._codec import values
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.text import quote

Word: TypeAlias = "str | os.PathLike[str]"


def _word(option: str, value: object) -> str:
    word = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(word, str):
        raise units.refuse(option, "text", value)
    return word


def _environment(env: object) -> dict[str, str]:
    # Values may be secrets, so no message quotes them.
    if not isinstance(env, Mapping):
        raise InvalidInput("env must map variables' names to text")
    for name, value in env.items():
        if not (isinstance(name, str) and name and "=" not in name and "\0" not in name):
            raise InvalidInput("each name in env must be text with no '='")
        if not isinstance(value, str):
            raise InvalidInput(f"env[{quote(name)}] must be text with no NUL character")
    return dict(env)


def _check_contents(words: list[str], kwargs: dict[str, Any]) -> None:
    named = [("each word of the command", word) for word in words]
    named += [(f"env[{quote(name)}]", value) for name, value in kwargs.get("env", {}).items()]
    named += [(option, value) for option, value in kwargs.items() if option != "env"]
    for option, text in named:
        if "\0" in text:
            raise InvalidInput(f"{option} must be text with no NUL character")
    pattern = kwargs.get("outage_pattern", "")
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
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
        kwargs["outage_pattern"] = _word("outage_pattern", outage_pattern)
    words = [_word("each word of the command", word) for word in argv]
    payload = values.encode_arguments((words,), kwargs)
    _check_contents(words, kwargs)  # After the size, since this reads every character.
    return payload
