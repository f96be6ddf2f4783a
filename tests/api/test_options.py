"""Each option is declared once, and all else follows from the declaration."""

import runpy

from rtq._calls.options import record_defaults
from rtq._declarations import resources
from tests.support.processes import ROOT


def test_the_reference_table_is_fresh():
    script = runpy.run_path(str(ROOT / "scripts/options_table.py"))
    page = script["PAGE"].read_text()
    assert script["with_fresh_table"](page) == page, "run scripts/options_table.py"


def test_no_default_changes_under_what_is_stored():
    """Redis holds no default, so a new one would apply to old tasks, and differ between workers."""
    released = {
        "max_failures": 3,
        "max_deferrals": 50,
        "backoff_ms": 10_000,
        "max_backoff_ms": 600_000,
        "timeout_ms": 3_600_000,
        "max_followups": 1000,
        "max_steps": 10_000,
    }
    assert record_defaults().items() >= released.items()
    released = {"threshold": 5, "cooldown_ms": 30_000, "max_cooldown_ms": 900_000}
    assert resources.DEFAULTS.items() >= released.items()
