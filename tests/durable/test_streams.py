import logging
import sys

import pytest

import rtq
from tests.support import audit


def seen(task, after=None):
    return [(e.attempt, e.kind, e.value) for e in task.stream(after)]


def test_a_stream_has_what_each_attempt_emitted_printed_and_logged(app, sandbox):
    @app.task(backoff=0)
    def agent():
        ctx = rtq.current()
        ctx.emit({"attempt": ctx.attempt})
        if ctx.attempt == 1:
            sys.stderr.write("é\n")
            logging.getLogger("agent").warning("%s left", 3)
            raise ValueError
        ctx.emit(None)

    task = agent.enqueue()
    sandbox.drain()
    everything = [
        *[(1, "attempt", 0), (1, "emit", {"attempt": 1}), (1, "output", "é\n")],
        (1, "output", "WARNING agent: 3 left\n"),
        *[(2, "attempt", 2**32), (2, "emit", {"attempt": 2}), (2, "emit", None)],
    ]
    assert seen(task) == everything
    for position, entry in enumerate(task.stream(), 1):
        assert seen(task, entry.cursor) == seen(task, str(entry.cursor)) == everything[position:]
    assert next(task.stream()).at == task.info().attempts[0].started_at
    with pytest.raises(rtq.InvalidInput, match="after must be"):
        task.stream("latest")


def test_a_silent_task_stores_no_stream(app, sandbox):
    task = app.task(name="job", capture_output=False)(lambda: print("secret")).enqueue()
    sandbox.drain()
    assert seen(task) == [(1, "attempt", 0)]
    assert audit.keys(sandbox._link, "stream*") | audit.keys(sandbox._link, "output*") == set()


def test_a_stream_is_bounded_and_says_what_is_gone(app, sandbox):
    @app.task
    def agent():
        for n in range(12):
            rtq.current().emit([n, b"x" * 1_000_000])

    task = agent.enqueue()
    sandbox.drain()
    assert [e.value[0] if e.value else e.kind for e in task.stream()] == ["gap", *range(4, 12)]


def test_output_is_capped_without_pushing_out_what_was_emitted(app, sandbox):
    @app.task
    def agent():
        rtq.current().emit("kept")
        for digit in "012345":
            sys.stdout.write(digit * 100_000)

    task = agent.enqueue()
    sandbox.drain()
    entries = list(task.stream())
    assert [e.kind for e in entries] == ["attempt", "emit", "gap", "output", "output", "output"]
    assert [e.value for e in entries[3:]] == [digit * 100_000 for digit in "345"]


def test_retention_bounds_the_size_of_finished_tasks(app, sandbox):
    app.retention(size="3.5 MB")

    @app.task
    def agent():
        rtq.current().step("big", bytes, 500_000)
        rtq.current().emit(bytes(500_000))

    tasks = []
    for _ in range(6):
        tasks.append(agent.enqueue())
        sandbox.drain()
        sandbox.advance(1)
    assert [task.info().trimmed for task in tasks] == [True] * 3 + [False] * 3
    assert ([e.kind for e in tasks[0].stream()][-1], tasks[0].steps()) == ("gap", [])
    with pytest.raises(rtq.InvalidInput, match="500MB"):
        app.retention(size="lots")
