import pytest

pytestmark = pytest.mark.slow


def test_pausing_a_handler_needs_the_grant(fleet, plain, connect):
    assert "--allow pause" in plain.refusal("pause_handler", handler="echo")
    granted = connect("--allow", "pause")
    granted("pause_handler", handler="echo")
    task = fleet.task("echo", 1)
    (concern,) = plain("status")["needs_attention"]
    assert concern["next"]["for_the_user"].startswith("rtq resume --handler echo")
    granted("pause_handler", handler="echo", paused=False)
    assert task.result(30) == 1
