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


def test_an_open_breaker_needs_no_attention(fleet, plain):
    fleet.app.breaker("llm").open("1h")
    status = plain("status")
    assert status["needs_attention"] == []
    assert "llm is open" in status["ends_by_itself"][0]
