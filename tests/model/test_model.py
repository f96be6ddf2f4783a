import os

import pytest

from rtq._connections import scripts
from tests.model.mutants import EXPLORERS, MUTANTS


@pytest.mark.slow
@pytest.mark.whole
@pytest.mark.timeout(0)
@pytest.mark.parametrize(
    ("part", "examples"),
    [
        *[("queue", 30), ("agents", 15), ("admission", 15), ("blame", 20), ("holds", 20)],
        *[("debounce", 10), ("schedules", 10)],
        ("deploys", 20),
        ("keep", 10),
        ("retention", 4),
        ("sequences", 10),
        ("budgets", 15),
        ("steps", 12),
        ("needs", 20),
    ],
)
def test_the_scripts_agree_with_the_model(server, part, examples):
    """Seeded. MODEL_EXAMPLES=1000 explores further, from a random seed."""
    wanted = os.environ.get("MODEL_EXAMPLES")
    EXPLORERS[part](server, int(wanted or examples), seeded=not wanted)


@pytest.mark.parametrize("part", MUTANTS)
def test_every_mutant_still_applies(part):
    for name, (module, old, _) in MUTANTS[part].items():
        assert old in (scripts.LUA / f"{module}.lua").read_text(), name
