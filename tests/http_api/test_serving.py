"""The API as a whole: mounted, limited, probed, stopped, and with its storage away."""

import base64
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import FastAPI
from jsonschema import Draft202012Validator
from pydantic import BaseModel

import rtq
import rtq.http
from rtq._codec.blob_store import BlobStore
from tests.http_api.conftest import KEY, WITH_KEY
from tests.http_api.reading import entries, refusal, told
from tests.support.servers import free_port
from tests.support.waiting import until

HOST = """
import fastapi, rtq.http
site = fastapi.FastAPI()
site.mount("/rtq", rtq.http.create(rtq.App()))
"""


def test_it_works_under_a_named_mount_before_any_worker_has_started(server, serve):
    app, site = rtq.App(server.url), FastAPI()
    app.task(name="local")(lambda: None)
    site.mount("/my/rtq", rtq.http.create(app), name="rtq")
    client = serve(site)
    assert client.post("/my/rtq/v1/tasks", json={"handler": "local", "id": "a/b"}).is_success
    assert client.get("/my/rtq/v1/tasks/a%2Fb").json()["state"] == "ready"
    document = client.get("/my/rtq/openapi.json").json()
    assert document["servers"] == [{"url": "/my/rtq"}]
    assert "handler.local" in document["components"]["schemas"]


def test_only_the_key_gets_handlers_types_and_nobody_gets_their_defaults(api):
    document = api.get("/openapi.json")
    kwargs = document.json()["components"]["schemas"]["handler.charge"]["properties"]["kwargs"]
    assert kwargs["required"] == ["customer", "amount"]
    assert "sk-default-secret" not in document.text
    assert refusal(api.get("/openapi.json", headers={"Authorization": "Bearer no"})) == (401, None)
    del api.headers["Authorization"]
    assert "charge" not in api.get("/openapi.json").raise_for_status().text


class Tree(BaseModel):
    children: list["Tree"]


def test_the_document_describes_every_kind_of_parameter(site, api):
    @site.app.task(name="odd/é")
    def odd(first: int, /, tree: Tree | None = None, *rest: str, flag: bool = False, **more: float):
        pass

    site.app.task(name="odd")(lambda: None)
    document = api.get("/openapi.json").json()
    new_task = Draft202012Validator(document | {"$ref": "#/components/schemas/NewTask"})
    tree = {"children": [{"children": []}]}
    for arguments, fits in [
        ({"args": [str(2**60), tree, "a", "b"], "kwargs": {"flag": True, "x": 0.5}}, True),
        ({"args": [1], "kwargs": {"tree": tree}}, True),
        ({"args": [1, {"children": [5]}]}, False),
        ({"args": [1, None, 5]}, False),
        ({"args": [1], "kwargs": {"x": "much"}}, False),
    ]:
        task = {"handler": "odd/é", **arguments}
        assert new_task.is_valid(task) == api.post("/v1/tasks", json=task).is_success == fits


@pytest.mark.parametrize(
    ("headers", "start", "status"),
    [
        (f"Authorization: Bearer {KEY}\r\nContent-Length: 2000", b"", b"413"),
        (
            f"Authorization: Bearer {KEY}\r\nTransfer-Encoding: chunked",
            b"fff\r\n" + b" " * 1001,
            b"413",
        ),
        ("Content-Length: 10", b"", b"401"),
    ],
    ids=["declared", "chunked", "no key"],
)
def test_a_body_is_refused_before_it_has_arrived(app, serve, headers, start, status):
    url = serve(rtq.http.create(app, max_body=1000)).base_url
    with socket.create_connection((url.host, url.port), timeout=30) as client:
        client.sendall(f"POST /v1/tasks HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n".encode() + start)
        assert client.recv(12).split()[1] == status


def test_only_a_named_origin_may_read(app, serve):
    def allowed(client, origin):
        asks = {"Access-Control-Request-Method": "GET", "Origin": origin}
        asks["Access-Control-Request-Headers"] = "authorization,last-event-id"
        answers = client.options("/v1/tasks/t", headers=asks), client.get("/v2", headers=asks)
        return [each.headers.get("Access-Control-Allow-Origin") for each in answers]

    ours = "https://app.example.com"
    assert allowed(serve(rtq.http.create(app)), ours) == [None, None]
    named = serve(rtq.http.create(app, origins=["https://App.example.com:443/"]))
    assert allowed(named, ours) == [ours, ours]
    assert allowed(named, "https://other.example.com") == [None, None]
    for origin in ("*", "null", "app.example.com", f"{ours}/chat"):
        with pytest.raises(rtq.InvalidInput, match="one site"):
            rtq.http.create(app, origins=[origin])


@pytest.mark.slow
def test_while_redis_is_away_the_answer_is_503(server, serve, caplog):
    api = serve(rtq.http.create(rtq.App(server.url)))
    assert api.get("/healthz").is_success
    server.kill()
    refused = api.post("/v1/tasks", json={"handler": "job"})
    assert (refusal(refused), refused.headers["Retry-After"]) == ((503, None), "1")
    assert str(server.port) in caplog.text
    assert str(server.port) not in refused.text
    statuses = [api.get(path).status_code for path in ("/livez", "/healthz", "/v1/tasks/t/stream")]
    assert statuses == [200, 503, 503]
    for_a_browser = api.get("/v1/tasks/t/stream", headers={"Accept": "text/event-stream"})
    assert (for_a_browser.status_code, for_a_browser.text) == (200, "retry: 1000\n\n")
    server.start()
    assert api.get("/healthz").is_success


@pytest.mark.slow
def test_large_encrypted_values_go_both_ways_and_a_slow_store_holds_up_nobody(
    fleet, serve, monkeypatch, tmp_path
):
    monkeypatch.setenv("RTQ_BLOBS", (tmp_path / "blobs").as_uri())
    monkeypatch.setenv("RTQ_ENCRYPTION_KEYS", base64.b64encode(bytes(range(32))).decode())
    fleet.worker(app="tests.http_api.app:app")
    api = serve(rtq.http.create(rtq.App(fleet.url), max_body="4MiB"))
    large = base64.b64encode(os.urandom(1_500_000)).decode()
    assert api.post("/v1/tasks", json={"handler": "echo", "id": "t", "args": [large]}).is_success
    assert api.post("/v1/tasks/t/signals/more", json=large[::-1]).is_success
    assert api.get("/v1/tasks/t?wait=60").json()["result"] == [large, large[::-1]]

    reads, go_on, get = [], threading.Event(), BlobStore.get
    monkeypatch.setattr(BlobStore, "get", lambda *it: (reads.append(1), go_on.wait(), get(*it))[2])
    made = rtq.http.token(task=fleet.app.get("t"))
    with ThreadPoolExecutor() as pool:
        slow = [pool.submit(api.get, f"/v1/tasks/t{it}?token={made}") for it in ("", "/stream")]
        try:
            until(lambda: len(reads) == 2)
            assert api.get("/healthz").is_success
        finally:
            go_on.set()
    assert slow[0].result().json()["result"][0] == large
    assert told(entries(slow[1].result())) == [("emit", large), ("end", "completed")]

    monkeypatch.delenv("RTQ_ENCRYPTION_KEYS")
    without_key = serve(rtq.http.create(rtq.App(fleet.url)))
    for path in ("/v1/tasks/t", "/v1/tasks/t/stream"):
        assert refusal(without_key.get(path)) == (500, None)


@pytest.mark.slow
@pytest.mark.parametrize("mounted", [False, True])
def test_sigterm_ends_streams_and_waits_and_no_token_is_logged(fleet, server, mounted):
    port, task = free_port(), fleet.task("job")
    (fleet.folder / "host.py").write_text(HOST)
    if mounted:
        process = fleet.start(
            "host:site", "--port", port, python=["-m", "uvicorn"], cwd=fleet.folder
        )
    else:
        process = fleet.start("serve", "--listen", f"127.0.0.1:{port}", "--log-level", "debug")
    process.says(f"http://127.0.0.1:{port}")
    root, made = f"http://127.0.0.1:{port}{'/rtq' * mounted}", rtq.http.token(task=task)
    callback = rtq.http.callback_url(task, "done", base_url=root)
    with (
        httpx.Client(base_url=root, headers=WITH_KEY, timeout=30, trust_env=False) as client,
        ThreadPoolExecutor() as pool,
    ):
        assert client.post(callback).is_success
        waiting = pool.submit(client.get, f"/v1/tasks/{task.id}?wait=300")
        record = f"rtq:{{default}}:task:{task.id}"
        until(lambda: server.client.hget(record, "watched"))
        with client.stream("GET", f"/v1/tasks/{task.id}/stream?token={made}") as response:
            lines = response.iter_lines()
            assert next(lines) == "retry: 1000"
            status = process.stop()
            assert [*lines] == [""]
        assert waiting.result().json()["state"] == "ready"
    assert mounted or status == 0
    assert ("/stream?token=***" in process.log) == mounted
    for word in (made, callback.partition("token=")[2], KEY, "Traceback", "ERROR"):
        assert word not in process.log


@pytest.mark.slow
def test_only_create_imports_the_web_framework():
    script = """
import sys, rtq
assert not {"rtq.http", "jwt"} & sys.modules.keys()
import rtq.http
assert not {"fastapi", "starlette", "uvicorn"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
