"""Logs and error trackers print reprs, which nothing masks."""

import pytest

import rtq


def test_no_repr_has_a_tasks_values(app, sandbox):
    @app.task(max_failures=1)
    def login(token, password, fails):
        rtq.current().checkpoint({"token": token})
        assert not fails
        return {"token": token}

    call = login.using(headers={"authorization": "hunter-h"})
    failed, done = (call.enqueue("hunter-a", password="hunter-k", fails=it) for it in (True, False))
    sandbox.drain()
    with pytest.raises(rtq.TaskFailed) as caught:
        failed.result(0)
    error = caught.value
    assert repr(error) == f"TaskFailed({str(error)!r})"
    assert "hunter" not in repr([error, error.args, error.info, done.info()])
