"""The context variables with which each attempt starts."""

from __future__ import annotations

import contextvars
import decimal
import importlib
from typing import Any

_DECIMAL_SETTINGS = "prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps"
_UNSET = object()


def _decimals_of(context: contextvars.Context) -> decimal.Context | None:
    """Programs change this value in place, so it is copied and compared, and never shared."""
    return next((each for each in context.values() if isinstance(each, decimal.Context)), None)


class Variables:
    """Those that are set now, and those that modules set later, as they are imported."""

    def __init__(self) -> None:
        self._context = contextvars.copy_context()
        self._decimals = _decimals_of(self._context)
        self._watch_imports()

    def new_context(self) -> contextvars.Context:
        context = self._context.copy()
        if self._decimals:
            context.run(decimal.setcontext, self._decimals.copy())
        return context

    def _watch_imports(self) -> None:
        """A module that a handler imports will not run again, so what it sets has to stay."""
        machinery = vars(importlib)["_bootstrap"]
        find_and_load = machinery._find_and_load

        def importing(*args: Any, **kwargs: Any) -> Any:
            before = contextvars.copy_context()
            decimals = (_decimals_of(before) or decimal.DefaultContext).copy()
            module = find_and_load(*args, **kwargs)
            self._keep_changes(before, decimals)
            return module

        machinery._find_and_load = importing

    def _keep_changes(self, before: contextvars.Context, decimals_before: decimal.Context) -> None:
        for variable, value in contextvars.copy_context().items():
            if isinstance(value, decimal.Context):
                for name in _DECIMAL_SETTINGS:
                    if getattr(value, name) != getattr(decimals_before, name):
                        self._decimals = self._decimals or decimal.Context()
                        setattr(self._decimals, name, getattr(value, name))
            elif value is not before.get(variable, _UNSET):
                context = self._context.copy()  # Only one thread at a time can enter a context.
                context.run(variable.set, value)
                self._context = context
