"""A task with `keep=False`, as an assistant sees it."""

import pytest

pytestmark = pytest.mark.slow


def test_a_wait_ends_well_though_the_task_is_erased(plain, fleet):
    task = fleet.app.handler("echo").using(keep=False).enqueue(1)
    waited = plain("wait", id=task.id)
    assert (waited["state"], waited["stopped_by"]) == ("completed", "end")
    assert "because it had keep=False" in plain.refusal("explain", id=task.id)
