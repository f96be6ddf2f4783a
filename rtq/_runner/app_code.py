"""Telling the app's own code from its libraries', by the file that the code is in."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

_LIBRARIES = (
    "<",
    f"{Path(__file__).parents[1]}/",
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
)

_own_paths: list[str] = []


def is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARIES) or "/site-packages/" in filename


def add_packages_of(modules: Iterable[str]) -> None:
    """Count these modules' packages as the app's own, even if they are in site-packages."""
    for name in {each.partition(".")[0] for each in modules} - {"rtq"}:
        package = sys.modules.get(name)
        _own_paths.extend(f"{folder}/" for folder in getattr(package, "__path__", ()))
        if file := getattr(package, "__file__", None):
            _own_paths.append(file)


def is_own(filename: str) -> bool:
    return not is_library(filename) or filename.startswith(tuple(_own_paths))
