"""Finding the app that MODULE:APP names."""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

from rtq._api.app import App
from rtq._core.errors import InvalidInput
from rtq._core.text import suggest


def load_module(spec: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    name = target = spec.partition(":")[0]
    if target.endswith(".py") or os.sep in target:
        path = Path(target).resolve()
        if not path.is_file():
            raise InvalidInput(f"there is no file {target!r}")
        root = path.parent
        while (root / "__init__.py").exists():
            root = root.parent
        sys.path.insert(0, str(root))
        name = ".".join(path.relative_to(root).with_suffix("").parts)
    if not name or name.startswith("."):
        raise InvalidInput("name the app as MODULE:APP, such as tasks:app")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        hint = suggest(name, (file.stem for file in Path().glob("*.py")))
        fix = hint or "; run rtq in the folder that holds it, or set PYTHONPATH"
        raise InvalidInput(f"there is no module {name!r}{fix}") from None


def load_app(spec: str) -> App:
    """`spec` is a module or a file, then perhaps ":" and the app's name in it."""
    return app_in(load_module(spec), spec)


def app_in(module: ModuleType, spec: str) -> App:
    target, _, attribute = spec.partition(":")
    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if not attribute and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    if (attribute or "app") in apps:
        return apps[attribute or "app"]
    if not apps:
        raise InvalidInput(f"{module.__file__ or target} has no rtq.App; add `app = rtq.App()`")
    choices = " or ".join(f"{target}:{name}" for name in apps)
    raise InvalidInput(f"{target} has no rtq.App named {attribute or 'app'!r}; use {choices}")
