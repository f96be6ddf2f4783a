"""What other decorators, and process pools, make of a handler."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

from rtq._core.errors import InvalidState

_METHODS = ("using", "prepare", "enqueue", "aenqueue")


class _ForWrapper(str):
    """A name that only a copy of the attributes has."""


class Attributes(dict[str, Any]):
    """A handler's `__dict__`. `functools.wraps` copies it, and so gives a decorator that stands
    above `@app.task` methods which say what is wrong, where it would have had none."""

    def __iter__(self) -> Iterator[str]:
        yield from super().__iter__()
        yield from map(_ForWrapper, _METHODS)

    def keys(self) -> Any:
        return list(self)

    def __missing__(self, name: str) -> Callable[..., NoReturn]:
        if not isinstance(name, _ForWrapper):
            raise KeyError(name)
        return partial(_refuse, self.get("__name__", "the handler"))


def _refuse(handler: str, /, *args: object, **kwargs: object) -> NoReturn:
    raise InvalidState(
        f"a decorator stands above @app.task on {handler}, and workers would not run it; "
        "put @app.task on top"
    )


def by_reference(handler: Any, function: Callable[..., Any] | None) -> str | tuple[Any, ...]:
    """How to send a handler to a process pool: as a function goes, by its name."""
    if function is None:
        raise TypeError(f"the code of {handler.name!r} is not in this process; enqueue it")
    name = getattr(function, "__qualname__", "")
    named = getattr(sys.modules.get(function.__module__), name, None)
    if named is handler:
        return name
    return partial, (named if getattr(named, "_function", None) is function else function,)
