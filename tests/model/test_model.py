import os

import pytest

from tests.model.machine import explore


@pytest.mark.timeout(0)
def test_the_scripts_agree_with_the_model(server):
    """Seeded. MODEL_EXAMPLES=1000 explores further, from a random seed."""
    wanted = os.environ.get("MODEL_EXAMPLES")
    explore(server, int(wanted or 60), seeded=not wanted)
