"""Telling the app's own code from its libraries'."""

from __future__ import annotations

import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

_LIBRARIES = (
    "<",
    f"{Path(__file__).parents[1]}/",
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
)

packages: set[str] = set()
"""Those that define handlers, since an app may be installed among its libraries."""


def is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARIES) or "/site-packages/" in filename


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def runs_in(frame: FrameType) -> bool:
    return not is_library(frame.f_code.co_filename) or package_of(frame) in packages


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame, then its callers."""
    while frame:
        yield frame
        frame = frame.f_back
