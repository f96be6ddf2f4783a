"""Wrapping others' functions, also in modules that the app has yet to import, or never will."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    def __init__(self, callbacks: dict[str, Callable[[Any], object]]) -> None:
        self._callbacks = callbacks

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._callbacks:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader:
            self._call_after(spec.loader, name)
        return spec

    def _call_after(self, loader: Any, name: str) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # One loader serves all of a zip file.
                self._callbacks[name](module)

        loader.exec_module = exec_module


def when_imported(callbacks: dict[str, Callable[[Any], object]]) -> None:
    for name, callback in callbacks.items():
        if name in sys.modules:
            callback(sys.modules[name])
    sys.meta_path.insert(0, _Finder(callbacks))


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function or a method with `wrapper`, which gets the original first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if isinstance(owner, ModuleType):  # Where pickle will look for it.
        replacement.__module__ = owner.__name__
    setattr(owner, name, replacement)
