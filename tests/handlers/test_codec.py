"""Changing `values.store` and `values.load` is enough to change how users' values are stored."""

import pytest

import rtq
from rtq._codec import values
from rtq._connections.link import Link

_FLIPPED = bytes(255 - byte for byte in range(256))


@pytest.fixture
def sent(monkeypatch):
    """Scrambles stored values, and collects every argument that is sent to the store."""
    for door in ("store", "load"):
        monkeypatch.setattr(values, door, lambda data: data.translate(_FLIPPED))
    arguments, run = [], Link.run

    def recording(op):
        reply = None
        while True:
            try:
                request = op.send(reply)
            except StopIteration as done:
                return done.value
            arguments.extend(getattr(request, "args", ()))
            reply = yield request

    monkeypatch.setattr(Link, "run", lambda link, op: run(link, recording(op)))
    return arguments


def test_every_value_goes_through_the_codec(app, sandbox, sent):
    @app.task
    def child(text: str) -> str:
        return text + " hush-result"

    def fail():
        raise ValueError("hush-error")

    @app.task
    def parent(text):
        ctx = rtq.current()
        ctx.checkpoint("hush-checkpoint")
        ctx.emit("hush-emitted")
        stepped = ctx.step("s", lambda: "hush-step")
        with pytest.raises(rtq.StepFailed, match="hush-error"):
            ctx.step("failing", fail)
        spawned = ctx.spawn(child.prepare("hush-spawn")).result()
        signal = ctx.receive("go")
        ctx.ask("Publish?", about="hush-about")
        return [text, stepped, spawned, signal.value, ctx.handoff.checkpoint]

    task = parent.enqueue("hush-argument")
    task.send("go", "hush-signal")
    sandbox.drain()
    assert task.steps()[-1].about == "hush-about"
    task.approve()
    sandbox.drain()
    assert task.result(0) == [
        *("hush-argument", "hush-step", "hush-spawn hush-result"),
        *("hush-signal", "hush-checkpoint"),
    ]
    assert [entry.value for entry in task.stream() if entry.kind == "emit"] == ["hush-emitted"]
    assert any("Publish?" in str(each) for each in sent)
    assert [each for each in sent if "hush" in str(each)] == []
