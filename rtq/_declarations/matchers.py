"""Options that pick out exceptions, by their types or by a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from rtq._core import units

_Matcher: TypeAlias = type[BaseException] | Callable[[Any], object]
Matchers: TypeAlias = _Matcher | Sequence[_Matcher]


def matching(option: str, matchers: Any) -> Callable[[BaseException], object]:
    if matchers is None:
        matchers = ()
    given = tuple(matchers) if isinstance(matchers, list | tuple | set | frozenset) else (matchers,)
    kinds = tuple(e for e in given if isinstance(e, type) and issubclass(e, BaseException))
    functions = [each for each in given if callable(each) and not isinstance(each, type)]
    if len(kinds) + len(functions) < len(given):
        raise units.refuse(option, "exception types, or a function of the exception", matchers)
    return lambda error: any(each(error) for each in functions) or isinstance(error, kinds)
