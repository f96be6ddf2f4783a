"""Where command tasks keep their files."""

from __future__ import annotations

import os
import tempfile

from rtq._core.errors import Misconfigured

_MAX_FOLDER_BYTES = 50  # A socket's whole path must fit in about 100.


def temporary_root() -> str:
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:
        raise Misconfigured("no temporary folder is writable; set TMPDIR to one that is") from None


def scratch_prefix() -> str:
    """Every attempt's folder begins with this, so the worker can remove a killed runner's."""
    folder = temporary_root()
    if len(os.fsencode(folder)) > _MAX_FOLDER_BYTES:
        if not os.access("/tmp", os.W_OK):
            raise Misconfigured(
                f"/tmp is not writable, and {folder} is too long a path for a socket; "
                f"set TMPDIR to a writable folder of at most {_MAX_FOLDER_BYTES} bytes"
            )
        folder = "/tmp"
    return os.path.join(folder, f"rtq-{os.urandom(6).hex()}-")


def scratch_folder(prefix: str) -> tempfile.TemporaryDirectory[str]:
    folder, name = os.path.split(prefix)
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)  # A cleaner may have removed it.
        return tempfile.TemporaryDirectory(prefix=f"{name}{os.getpid()}-", dir=folder)
    except OSError as error:
        raise Misconfigured(
            f"cannot write in {folder} ({error.strerror}); mend it, or set the worker's TMPDIR"
        ) from None
