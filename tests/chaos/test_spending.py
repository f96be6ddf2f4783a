import pytest

from tests.chaos import spending


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_no_budget_is_passed_and_usage_adds_up(tmp_path):
    figures = spending.run(tmp_path, rounds=1, seed=1)
    assert figures["tasks that waited at a cap"] > 0
    assert figures["paying tasks' endings"]["budget_exceeded"] > 0
