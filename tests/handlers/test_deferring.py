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


def test_a_handler_knows_its_deferrals_which_a_retry_resets(app, sandbox):
    seen = []

    @app.task(backoff=0)
    def poll():
        ctx = rtq.current()
        seen.append((ctx.deferrals, ctx.max_deferrals))
        if ctx.attempt == 1:
            raise OSError("a failure is no deferral")
        if ctx.attempt < 4:
            raise rtq.Defer()

    task = poll.using(max_deferrals=1).enqueue()
    sandbox.drain()
    task.retry()
    sandbox.drain()
    assert seen == [(0, 1), (0, 1), (1, 1), (0, 1)]
    poll.using(max_failures=1).enqueue()
    sandbox.drain()
    assert seen[-1] == (0, 50)
