"""Server-sent events, read by a program."""

import socket
from itertools import islice

import pytest

import rtq.http
from rtq._attempts import writes
from rtq._codec import values
from rtq._connections.caller import ScriptCaller
from rtq._store import actions, streams
from rtq.http import _events
from rtq.http._open_requests import _open
from tests.http_api.conftest import KEY
from tests.http_api.reading import entries, refusal, told
from tests.support.waiting import until


def emit(rig, claim, *emitted, earlier=0):
    packed = b"".join(values.encode_for_stream("value", each) for each in emitted)
    rig.write(claim, writes.Emit(packed, len(emitted), earlier + len(emitted)))


def test_a_stream_resumes_from_every_cursor_and_then_says_that_it_is_over(site, api):
    site.add(id="t")
    emit(site, claim := site.one(), "a\n\nb", 2**60)
    site.fail(claim)
    emit(site, claim := site.one(), {"c": None})
    site.complete(claim)
    whole = [*entries(api.get("/v1/tasks/t/stream"))]
    assert told(whole) == [
        *(("emit", "a\n\nb"), ("emit", str(2**60)), ("emit", {"c": None})),
        ("end", "completed"),
    ]
    for seen, entry in enumerate(whole, 1):
        rest = api.get(
            "/v1/tasks/t/stream?after=0", headers={"Last-Event-ID": str(entry["cursor"])}
        )
        if seen == len(whole):
            assert rest.status_code == 204
        else:
            assert [it["cursor"] for it in entries(rest)] == [it["cursor"] for it in whole[seen:]]
    assert refusal(api.get("/v1/tasks/t/stream?after=x")) == (422, "after")
    assert refusal(api.get("/v1/tasks/nothing/stream")) == (404, None)


def test_a_retry_goes_on_after_the_end(site, api):
    task = site.add(id="t", max_failures=1)
    site.fail(site.one())
    *_, end = entries(api.get("/v1/tasks/t/stream"))
    task.retry()
    with api.stream("GET", f"/v1/tasks/t/stream?after={end['cursor']}") as response:
        emit(site, claim := site.one(), "again")
        site.complete(claim)
        assert told(entries(response)) == [("emit", "again"), ("end", "completed")]


def test_a_long_stream_comes_whole(site, api):
    site.add(id="t")
    emit(site, claim := site.one(), *range(2500))
    site.complete(claim)
    found = told(entries(api.get("/v1/tasks/t/stream")))
    assert [value for _, value in found] == [*range(2500), "completed"]


def test_a_sequences_stream_joins_its_turns(site, api):
    with api.stream("GET", "/v1/sequences/chat/stream") as response:
        for word in ("one", "two"):
            site.add(sequence="chat")
            emit(site, claim := site.one(), word)
            site.complete(claim)
        found = [*islice(entries(response), 6)]
    ends = ("end", "completed")
    assert told(found) == [("emit", "one"), ends, ("emit", "two"), ends]
    resumed = {"Last-Event-ID": found[2]["cursor"]}
    with api.stream("GET", "/v1/sequences/chat/stream", headers=resumed) as response:
        assert [*islice(entries(response), 3)] == found[3:]


def test_a_silent_stream_is_kept_alive(site, api, monkeypatch):
    monkeypatch.setattr(_events, "KEEPALIVE_SECONDS", 0.01)
    with api.stream("GET", f"/v1/tasks/{site.add().id}/stream") as response:
        assert ": ping" in response.iter_lines()


def test_an_open_stream_shows_a_token_nothing_of_a_later_task(site, api):
    task = site.add(id="t", queue="nobody")
    with api.stream("GET", f"/v1/tasks/t/stream?token={rtq.http.token(task=task)}") as response:
        task.cancel()
        site.run(actions.purge(["t"]))
        site.add(id="t")
        emit(site, site.one(), "private")
        assert "private" not in response.read().decode()


def test_an_open_stream_shows_a_token_nothing_of_a_later_sequence(site, api):
    made = rtq.http.token(sequence="chat")
    with api.stream("GET", f"/v1/sequences/chat/stream?token={made}") as response:
        site.add(sequence="chat")
        emit(site, claim := site.one(), "own")
        site.complete(claim)
        found = entries(response)
        assert told(islice(found, 3)) == [("emit", "own"), ("end", "completed")]
        site.app.sequence("chat").delete()
        site.add(sequence="chat")
        emit(site, site.one(), "private")
        assert told(found) == []


@pytest.mark.parametrize("kind", ["task", "sequence"])
def test_an_entry_costs_a_tokens_stream_two_reads(site, api, monkeypatch, kind):
    site.add(id="t", sequence="t")
    claim, made, called = site.one(), rtq.http.token(**{kind: "t"}), []
    monkeypatch.setattr(streams, "_SILENCE_SECONDS", 3600)
    site.run(streams.Follower("t", None).next_entries(0))  # This asks for hints.
    call = ScriptCaller.call
    with api.stream("GET", f"/v1/{kind}s/t/stream?token={made}") as response:
        found = entries(response)
        assert next(found)["kind"] == "attempt"
        monkeypatch.setattr(
            ScriptCaller, "call", lambda *it: (called.append(it[1][0]), call(*it))[1]
        )
        for count in range(20):
            emit(site, claim, count, earlier=count)
            assert next(found)["value"] == count
    reads = [name for name in called if name.startswith("read_")]
    assert "read_identity" not in reads
    assert len(reads) <= 2 * 20 + 5  # A few more come as the subscription begins.


def test_a_reader_that_leaves_is_forgotten(site, api):
    with api.stream("GET", f"/v1/tasks/{site.add().id}/stream"):
        until(lambda: _open)
    until(lambda: not _open)


@pytest.mark.slow
def test_a_reader_that_reads_nothing_delays_no_other(site, api):
    site.add(id="t")
    claim, text = site.one(), "é" * 50_000  # As JSON, each takes 300 kB.
    with socket.socket() as stalled, api.stream("GET", "/v1/tasks/t/stream") as response:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect((api.base_url.host, api.base_url.port))
        request = (
            f"GET /v1/tasks/t/stream HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEY}\r\n\r\n"
        )
        stalled.sendall(request.encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        quick = entries(response)
        assert next(quick)["kind"] == "attempt"
        for count in range(40):
            emit(site, claim, text, earlier=count)
            assert next(quick)["value"] == text
