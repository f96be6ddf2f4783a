"""Masking a question takes a second read from Redis, which may fail."""

import pytest

import rtq
from rtq._operator.tasks.sequences import MaskingSequenceFollower
from rtq._operator.tasks.transcript import MaskingFollower
from rtq._store import tasks


@pytest.mark.parametrize("follower", [MaskingFollower, MaskingSequenceFollower])
def test_no_entry_is_lost_if_redis_is_away_for_that_read(app, sandbox, monkeypatch, follower):
    @app.task(sequence="chat")
    def job():
        rtq.current().emit("Hello")
        rtq.current().ask("Go on?")

    job.using(id="chat").enqueue()
    sandbox.drain()
    infos = tasks.infos

    def away_once(ids):
        monkeypatch.setattr(tasks, "infos", infos)
        raise rtq.Unavailable("Redis is away")

    reader, link = follower("chat", None), app._client.link
    assert [each.kind for each in link.run(reader.read(1))] == ["attempt"]
    monkeypatch.setattr(tasks, "infos", away_once)
    with pytest.raises(rtq.Unavailable):  # A wait for entries catches this, and reads again.
        link.run(reader.read())
    assert [each.kind for each in link.run(reader.read())] == ["emit", "question"]
    assert link.run(reader.read()) == []
