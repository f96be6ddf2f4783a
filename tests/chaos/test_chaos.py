import pytest

from tests.chaos import deploys
from tests.chaos.run import HARMS, run

pytestmark = pytest.mark.slow


@pytest.mark.timeout(240)
def test_a_short_chaos_run_passes_its_audit(tmp_path):
    figures = run(tmp_path, tasks=5000, seed=1)
    assert figures["harms"].keys() == set(HARMS)
    assert figures["endings"]["completed"] > 4000
    assert figures["agents"]["async_agent completed"] > 0


@pytest.mark.timeout(240)
def test_deploys_and_failovers_repeat_only_what_redis_has_lost(tmp_path):
    figures = deploys.run(tmp_path, rounds=1, seed=1)
    assert figures["deploys and failovers"].keys() == set(deploys.CHANGES)
    assert figures["orders' attempts"]["held"] >= 2 * deploys.WAITING
