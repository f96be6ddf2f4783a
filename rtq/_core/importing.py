"""Whether a module's code is still running because it is being imported."""

from __future__ import annotations

import sys


def is_being_imported(name: str) -> bool | None:
    """None if Python does not say, as for a script, or a module that is not loaded.

    Python has no public way to ask. This only reads the flag that its import system keeps.
    """
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return getattr(spec, "_initializing", None)
