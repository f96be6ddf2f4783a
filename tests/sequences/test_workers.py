"""A conversation on real workers."""

import base64
import os

import pytest

import rtq
from rtq._operator.tasks.sequences import still_counting

pytestmark = pytest.mark.slow

APP = "tests.sequences.app:app"


def next_of(entries, kind):
    return next(each for each in entries if each.kind == kind)


def test_order_and_text_survive_a_backoff_and_a_killed_worker(fleet):
    sequence = fleet.app.sequence("chat")
    victim = fleet.worker("--heartbeat-ttl", 1, app=APP)
    say = fleet.app.handler("reply").using(sequence="chat")
    *_, last = [say.enqueue(text) for text in ("flaky", "hang", "last")]
    next(each for each in sequence.stream() if each.value == "hang 1")
    victim.kill()
    fleet.worker("--heartbeat-ttl", 1, app=APP)
    last.result(60)
    assert sequence.info().state["heard"] == ["flaky", "hang", "last"]
    shown = still_counting(sequence.stream(follow=False))
    assert [each.value for each in shown if each.kind == "emit"] == ["flaky 2", "hang 2", "last 1"]


def test_a_large_state_and_questions_go_through_the_codec(fleet, server, tmp_path):
    key, blobs = base64.b64encode(os.urandom(32)).decode(), f"file://{tmp_path}/blobs"
    fleet.worker(app=APP, env={"RTQ_ENCRYPTION_KEYS": key, "RTQ_BLOBS": blobs})
    app = rtq.App(fleet.url, encryption_keys=[key], blobs=blobs)
    say, entries = app.handler("reply").using(sequence="chat"), app.sequence("chat").stream()
    say.enqueue("first", 4000)
    say.enqueue("ask")
    assert next_of(entries, "question").value["about"] == "private matter"
    asking = say.using(if_busy="interrupt").enqueue("ask")
    next_of(entries, "question")
    asking.approve("private note")
    assert next_of(entries, "answer").value["note"] == "private note"
    asking.result(60)
    assert app.sequence("chat").info().state["heard"] == ["first", "ask", "ask"]
    assert b"heard" not in server.client.get("rtq:{default}:sequence_state:chat")
    marks = b"".join(server.client.zrange(f"rtq:{{default}}:marks:{asking.id}", 0, -1))
    assert b"private" not in marks
