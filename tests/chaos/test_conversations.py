import pytest

from tests.chaos import conversations


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_conversations_keep_their_order_and_their_state(tmp_path):
    figures = conversations.run(tmp_path, rounds=1, seed=1)
    assert figures["messages"]["completed"] > len(conversations.KEYS)
