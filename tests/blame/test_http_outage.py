"""`rtq.http_outage`, with the real clients against a mock on loopback."""

import asyncio
import functools
import json
import socket
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import rtq
import rtq.testing
from rtq._http_errors.outages import noted_retry_after_ms
from rtq._store import fleet
from tests.test_docs import blocks

MESSAGES = [{"role": "user", "content": "hello"}]
STREAMS = {
    "openai": 'data: {"choices": []}\n\ndata: {"error": {"message": "no", "type": "%s"}}\n\n',
    "anthropic": 'event: error\ndata: {"type": "error", "error": {"type": "%s"}}\n\n',
}


class Mock(BaseHTTPRequestHandler):
    """The path begins with what to do: /STATUS/CODE/HEADER=VALUE, /stream/SDK/TYPE or a mishap."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        action, code, more, *_ = [*self.path.split("/")[1:], "", ""]
        if action == "hang":
            self.rfile.read()  # Until the client gives up.
        elif action == "cut":
            self.reply(200, "{", {"Content-Length": 100, "Content-Type": "application/json"})
        elif action == "stream":
            self.reply(200, STREAMS[code] % more, {"Content-Type": "text/event-stream"})
        elif action != "drop":
            body = json.dumps({"type": "error", "error": {"type": code, "code": code}})
            extra = dict([more.split("=")]) if "=" in more else {}
            self.reply(int(action), body, {"Content-Type": "application/json", **extra})

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "*")


def with_urllib(url, timeout):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, b"{}", timeout) as response:
        response.read()


def with_httpx(url, timeout):
    pytest.importorskip("httpx").post(url, timeout=timeout, verify=False).raise_for_status()


def with_requests(url, timeout):
    pytest.importorskip("requests").post(url, timeout=timeout).raise_for_status()


def with_aiohttp(url, timeout):
    aiohttp = pytest.importorskip("aiohttp")

    async def post():
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout)) as session,
            session.post(url, raise_for_status=True) as response,
        ):
            await response.read()

    asyncio.run(post())


@functools.cache
def client_of(package, name):
    """Making one is slow, since it loads certificates."""
    sdk = pytest.importorskip(package)
    return getattr(sdk, name)(base_url="http://127.0.0.1", api_key="none", max_retries=0)


def with_openai(url, timeout):
    client = client_of("openai", "OpenAI").with_options(base_url=url, timeout=timeout)
    list(client.chat.completions.create(model="m", messages=MESSAGES, stream="/stream/" in url))


def with_anthropic(url, timeout):
    client = client_of("anthropic", "Anthropic").with_options(base_url=url, timeout=timeout)
    stream = "/stream/" in url
    list(client.messages.create(model="m", max_tokens=1, messages=MESSAGES, stream=stream))


def with_pydantic_ai(sdk, url, timeout):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models import anthropic, openai
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    name = "AsyncOpenAI" if sdk == "openai" else "AsyncAnthropic"
    client = client_of(sdk, name).with_options(base_url=url, timeout=timeout)
    if sdk == "openai":
        model = openai.OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
    else:
        model = anthropic.AnthropicModel("m", provider=AnthropicProvider(anthropic_client=client))

    async def listen(ctx, events):
        async for _ in events:
            pass

    handler = listen if "/stream/" in url else None
    asyncio.run(pydantic_ai.Agent(model).run("hello", event_stream_handler=handler))


SDKS = {"openai": with_openai, "anthropic": with_anthropic}
AGENTS = {sdk: functools.partial(with_pydantic_ai, sdk) for sdk in SDKS}
CLIENTS = [with_urllib, with_httpx, with_requests, with_aiohttp, *SDKS.values(), *AGENTS.values()]


def error_of(client, url, timeout=30):
    try:
        client(url, timeout)
    except Exception as error:
        return error
    raise AssertionError(f"{url} raised nothing")


@pytest.mark.parametrize("client", CLIENTS)
def test_statuses(mock, client):
    outages, others = [401, 402, 408, 429, 500, 503, 529], [400, 403, 404, 422]
    if client in AGENTS.values():  # pydantic-ai makes a 403 a ModelAuthenticationError.
        outages.append(others.pop(1))
    errors = {status: error_of(client, f"{mock}/{status}") for status in outages + others}
    assert [status for status, error in errors.items() if rtq.http_outage(error)] == outages
    assert not any(map(noted_retry_after_ms, errors.values()))


@pytest.mark.parametrize("client", CLIENTS)
def test_connections_that_fail(mock, client):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert rtq.http_outage(error_of(client, f"http://127.0.0.1:{unheard.getsockname()[1]}"))
    assert rtq.http_outage(error_of(client, f"{mock}/drop"))
    assert rtq.http_outage(error_of(client, f"{mock}/cut"))
    assert rtq.http_outage(error_of(client, f"{mock}/hang", timeout=0.05))


@pytest.mark.parametrize("client", CLIENTS)
def test_retry_after(mock, client):
    for header, ms in [("Retry-After=7", 7000), ("retry-after-ms=70", 70), ("Retry-After=x", None)]:
        error = error_of(client, f"{mock}/429/busy/{header}")
        assert (rtq.http_outage(error), noted_retry_after_ms(error)) == (True, ms)


@pytest.mark.parametrize(
    ("sdk", "path", "expected"),
    [
        ("openai", "429/insufficient_quota", True),
        ("anthropic", "402/billing_error", True),
        ("openai", "stream/openai/server_error", True),
        ("anthropic", "stream/anthropic/overloaded_error", True),
        ("openai", "stream/openai/invalid_request_error", False),
        ("anthropic", "stream/anthropic/invalid_request_error", False),
        ("anthropic", "400/api_error", False),
    ],
)
def test_quotas_and_errors_in_mid_stream(mock, sdk, path, expected):
    for package, client in [(sdk, SDKS[sdk]), ("pydantic_ai", AGENTS[sdk])]:
        error = error_of(client, f"{mock}/{path}")
        assert (type(error).__module__.split(".")[0], rtq.http_outage(error)) == (package, expected)


@pytest.mark.parametrize("sdk", SDKS)
def test_the_manuals_example_works_with_the_sdks(mock, sdk):
    names = {"call_model": lambda text: SDKS[sdk](f"{mock}/529/busy/Retry-After=20", 30)}
    declarations, _, enqueue = blocks("docs/reference/breakers.md", "python")[0].rpartition(
        "\n\n\n"
    )
    exec(declarations, names)
    with rtq.testing.Sandbox(names["app"]) as sandbox:
        task = eval(enqueue, names)
        sandbox.drain()
        (breaker,) = sandbox._link.run(fleet.breakers(["llm"]))
        assert (task.info().failures, task.info().deferrals) == (0, 1)
    assert round((breaker.open_until - breaker.opened_at).total_seconds()) == 20


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ModelRateLimitError", True),
        ("ModelQuotaExceededError", True),
        ("ModelOverloadedError", True),
        ("ModelServerError", True),
        ("ModelTimeoutError", True),
        ("ModelAuthenticationError", True),
        ("ModelAPIError", False),
        ("ModelContextWindowExceededError", False),
    ],
)
def test_pydantic_ais_errors_that_have_no_status(name, expected):
    error = getattr(pytest.importorskip("pydantic_ai"), name)("m", "no", retry_after=7.0)
    assert rtq.http_outage(error) == expected
    assert noted_retry_after_ms(error) == (7000 if expected else None)


def caused_by(cause, error=None):
    error = error or RuntimeError()
    error.__cause__ = cause
    return error


def test_it_follows_causes_and_groups_and_nothing_else():
    circle, incidental = RuntimeError(), KeyError()
    circle.__cause__, incidental.__context__ = circle, TimeoutError()
    own = type("Own", (Exception,), {"response": SimpleNamespace(status_code=503)})
    assert rtq.http_outage(caused_by(ExceptionGroup("", [KeyError(), ConnectionResetError()])))
    for error in (circle, incidental, own(), FileNotFoundError(), rtq.WaitTimeout()):
        assert not rtq.http_outage(error)
    assert not rtq.http_outage(caused_by(ConnectionError(), rtq.Unavailable()))


def test_it_imports_no_client():
    code = "import rtq, sys; rtq.http_outage(KeyError()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    sdks = {"openai", "anthropic", "pydantic_ai", "google.genai", "botocore"}
    assert not {"httpx", "requests", "aiohttp", *sdks}.intersection(loaded)
