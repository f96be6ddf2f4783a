"""Where command tasks keep their files."""

from __future__ import annotations

import os
import tempfile

_MAX_FOLDER_BYTES = 50  # A socket's whole path must fit in about 100.


def scratch_prefix() -> str:
    """The start of the path of each attempt's folder, so that what a kill leaves can be found."""
    folder = tempfile.gettempdir()
    if len(os.fsencode(folder)) > _MAX_FOLDER_BYTES:
        folder = "/tmp"
    return os.path.join(folder, f"rtq-{os.urandom(6).hex()}-")


def scratch_folder(prefix: str) -> tempfile.TemporaryDirectory[str]:
    folder, name = os.path.split(prefix)
    return tempfile.TemporaryDirectory(prefix=f"{name}{os.getpid()}-", dir=folder)
