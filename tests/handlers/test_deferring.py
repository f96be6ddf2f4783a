"""A handler that raises `Defer` to retry after an error."""

import pytest

import rtq


@pytest.mark.parametrize("how", ["from", "while_handling", "from_none"])
def test_a_deferral_keeps_the_error_that_led_to_it(app, sandbox, how):
    @app.task(max_deferrals=1)
    def charge():
        try:
            raise ConnectionError("the gateway is down")
        except ConnectionError as error:
            if how == "while_handling":
                raise rtq.Defer(5)  # noqa: B904
            raise rtq.Defer(5) from (error if how == "from" else None)

    task = charge.enqueue()
    sandbox.drain()
    assert [wait.kind for wait in task.info().waiting_on] == ["deferral"]
    sandbox.drain(skip_waits=True)
    info = task.info()
    last = info.attempts[-1]
    assert (info.reason, info.failures) == ("deferrals_exhausted", 0)
    if how == "from_none":
        assert (info.error, last.error_type, last.traceback) == ("deferred for 5s", None, None)
    else:
        assert info.error == "deferred for 5s (ConnectionError: the gateway is down)"
        assert last.error_type == "builtins.ConnectionError"
        assert "raise ConnectionError" in last.traceback
