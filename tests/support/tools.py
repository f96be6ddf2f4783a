"""Tools for agents on real workers. A task's first call of `hang` lasts until it is killed."""

import os
import time
from pathlib import Path

import rtq


def note(tool):
    """Returns whether this is the first call."""
    ledger, line = Path(os.environ["LEDGER"]), f"tool {rtq.current().id} {tool}\n"
    is_first = not ledger.exists() or line not in ledger.read_text()
    with ledger.open("a") as file:
        file.write(line)
    return is_first


def quick() -> str:
    """Return at once."""
    note("quick")
    return "quick"


def hang() -> str:
    """Hang the first time."""
    time.sleep(1000 * note("hang"))
    return "hang"
