"""`rtq.http_outage` on providers' own errors, through their real clients and a mock on loopback."""

import asyncio
import json
import socket
import struct
import zlib

import pytest

import rtq
import rtq.testing
from rtq._http_errors.outages import noted_retry_after_ms
from tests.blame.test_http_outage import AGENTS, SDKS, error_of, with_httpx
from tests.support.providers import gemini_at, mock_provider
from tests.support.waiting import outcomes

NO_BALANCE = (
    "Your credit balance is too low to access the Anthropic API. "
    "Please go to Plans & Billing to upgrade or purchase credits."
)
LIMIT = "You have reached your specified %s usage limits. You will regain access on 2027-01-01."
TOO_LARGE = (
    "Request too large for gpt-4o in organization org-1 on tokens per min (TPM): "
    "Limit 30000, Requested 45000. The input or output tokens must be reduced."
)
EVENTS = {"Content-Type": "text/event-stream"}


@pytest.fixture(scope="module")
def provider():
    with mock_provider() as provider:
        yield provider


@pytest.fixture
def unheard():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def verdict(error):
    """Whether it is an outage, and the seconds that it asks to wait."""
    return rtq.http_outage(error), (noted_retry_after_ms(error) or 0) / 1000


def verdict_of(call, *args, **kwargs):
    return verdict(error_of(lambda *_: call(*args, **kwargs), "the call"))


def anthropic_error(message):
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (NO_BALANCE, True),
        (LIMIT % "API", True),
        (LIMIT % "workspace API", True),
        ("prompt is too long: 250000 tokens > 200000 maximum", False),
    ],
)
def test_anthropics_400_is_an_outage_only_when_the_money_is_out(provider, message, expected):
    provider.answers(400, anthropic_error(message))
    for client in (SDKS["anthropic"], AGENTS["anthropic"], with_httpx):
        assert verdict(error_of(client, provider.url)) == (expected, 0)


def test_words_that_an_error_quotes_from_the_request_prove_nothing(provider):
    provider.answers(400, anthropic_error(f"messages.0.role: Unexpected role {NO_BALANCE}"))
    assert not rtq.http_outage(error_of(SDKS["anthropic"], provider.url))


def test_an_empty_balance_kills_no_task(provider):
    provider.answers(400, anthropic_error(NO_BALANCE))
    app = rtq.App()
    app.resource("llm", trips_on=rtq.http_outage)
    ask = app.task(name="ask", needs=["llm"])(lambda: SDKS["anthropic"](provider.url, 30))
    with rtq.testing.Sandbox(app) as sandbox:
        tasks = [ask.enqueue() for _ in range(20)]
        for _ in range(4):
            sandbox.drain()
            sandbox.advance("15m")
        assert {outcome for task in tasks for outcome in outcomes(task)} == {"outage"}
        provider.answers(200, {"type": "message", "content": []})
        sandbox.drain(skip_waits=True)
        assert {(t.info().state, t.info().failures) for t in tasks} == {("completed", 0)}


@pytest.mark.parametrize(
    ("message", "expected"), [(TOO_LARGE, (False, 0)), ("Rate limit reached", (True, 86_400))]
)
def test_a_request_that_is_too_large_is_no_outage(provider, message, expected):
    error = {"message": message, "type": "tokens", "code": "rate_limit_exceeded"}
    provider.answers(429, {"error": error}, {"Retry-After": 86_400})
    for client in (SDKS["openai"], AGENTS["openai"], with_httpx):
        assert verdict(error_of(client, provider.url)) == expected


@pytest.mark.parametrize(
    ("code", "expected"), [(429, True), (502, True), ("503", True), (400, False), (1301, False)]
)
def test_a_gateways_numeric_code_in_mid_stream(provider, code, expected):
    error = json.dumps({"error": {"code": code, "message": "Provider returned error"}})
    provider.answers(200, f'data: {{"choices": []}}\n\ndata: {error}\n\n', EVENTS)
    for client in (SDKS["openai"], AGENTS["openai"]):
        assert verdict(error_of(client, f"{provider.url}/stream/")) == (expected, 0)


def test_the_deadline_of_a_pydantic_ai_run_is_no_outage():
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.function import FunctionModel

    async def never(messages, info):
        await asyncio.Event().wait()

    with pytest.raises(pydantic_ai.RunTimedOut) as raised:
        asyncio.run(pydantic_ai.Agent(FunctionModel(never)).run("hello", timeout=0.01))
    assert isinstance(raised.value, TimeoutError)
    assert not rtq.http_outage(raised.value)
    assert not rtq.http_outage(pydantic_ai.RunCancelled("stopped"))


@pytest.mark.parametrize(
    ("status", "message", "expected"),
    [(429, "Slow down", (True, 7)), (429, TOO_LARGE, (False, 0)), (400, NO_BALANCE, (True, 7))],
)
def test_litellm(provider, status, message, expected):
    """This rebuilds what litellm 1.115 raises for an Anthropic model: a subclass of openai's error
    with no body, a response without the service's headers, and a prefix on the message."""
    provider.answers(status)
    base = error_of(SDKS["openai"], provider.url)
    kind = type(type(base).__name__, (type(base),), {"__module__": "litellm.exceptions"})
    words = f"litellm.{kind.__name__}: AnthropicException - {json.dumps(anthropic_error(message))}"
    error = kind(words, response=base.response, body=None)
    error.headers, error.litellm_response_headers = None, {"retry-after": "7"}
    assert verdict(error) == expected


@pytest.fixture(scope="module")
def gemini(provider):
    with gemini_at(provider.url) as client:
        yield client


def google_error(code, status, **detail):
    return {"error": {"code": code, "message": "no", "status": status, "details": [detail]}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (google_error(429, "RESOURCE_EXHAUSTED", retryDelay="34.5s"), (True, 34.5)),
        (google_error(503, "UNAVAILABLE"), (True, 0)),
        (google_error(400, "INVALID_ARGUMENT", reason="API_KEY_INVALID"), (True, 0)),
        (google_error(400, "INVALID_ARGUMENT"), (False, 0)),
        (google_error(404, "NOT_FOUND"), (False, 0)),
    ],
)
@pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")
def test_google_genai(provider, gemini, body, expected):
    async def ask():
        async with gemini_at(provider.url).aio as client:
            await client.models.generate_content(model="m", contents="hello")

    provider.answers(body["error"]["code"], body)
    assert verdict_of(gemini.models.generate_content, model="m", contents="hello") == expected
    assert verdict_of(asyncio.run, ask()) == expected
    provider.answers(200, f"data: {{}}\n\ndata: {json.dumps(body)}\n\n", EVENTS)
    stream = gemini.models.generate_content_stream(model="m", contents="hello")
    assert verdict_of(list, stream) == expected


def test_google_genai_with_a_proxys_page_or_no_answer(provider, gemini, unheard):
    request = {"model": "m", "contents": "hello"}
    provider.answers(503, "<html>", {"Content-Type": "text/html", "Retry-After": 7})
    assert verdict_of(gemini.models.generate_content, **request) == (True, 7)
    with gemini_at(unheard) as client:
        assert verdict_of(client.models.generate_content, **request) == (True, 0)


@pytest.fixture(scope="module")
def aws(provider):
    boto3 = pytest.importorskip("boto3")
    from botocore.config import Config

    session = boto3.Session("dummy", "dummy", region_name="us-east-1")
    config = Config(retries={"total_max_attempts": 1}, proxies={}, s3={"addressing_style": "path"})
    return lambda name, url=provider.url: session.client(name, endpoint_url=url, config=config)


CONVERSATION = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "hello"}]}]}


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (429, "ThrottlingException", True),
        (400, "ThrottlingException", True),
        (400, "ProvisionedThroughputExceededException", True),
        (400, "ServiceQuotaExceededException", True),
        (503, "ServiceUnavailableException", True),
        (403, "ExpiredTokenException", True),
        (403, "AccessDeniedException", False),
        (400, "ValidationException", False),
    ],
)
def test_boto3(provider, aws, status, code, expected):
    provider.answers(status, {"message": "no"}, {"x-amzn-ErrorType": code, "Retry-After": 7})
    assert verdict_of(aws("bedrock-runtime").converse, **CONVERSATION) == (expected, 7 * expected)


def exception_event(name):
    """One message in AWS's binary format for event streams."""
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key, 7, len(value), value)
        for key, value in [(b":message-type", b"exception"), (b":exception-type", name.encode())]
    )
    payload = b'{"message": "no"}'
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("throttlingException", True),
        ("serviceUnavailableException", True),
        ("validationException", False),
    ],
)
def test_boto3_in_mid_stream(provider, aws, name, expected):
    provider.answers(200, exception_event(name))
    with pytest.raises(Exception, match=name) as raised:
        list(aws("bedrock-runtime").converse_stream(**CONVERSATION)["stream"])
    assert rtq.http_outage(raised.value) == expected


def test_boto3_with_no_answer(provider, aws, unheard):
    provider.answers(None)
    for url in (provider.url, unheard):
        assert verdict_of(aws("bedrock-runtime", url).converse, **CONVERSATION) == (True, 0)


@pytest.mark.parametrize(
    ("status", "code", "expected"), [(503, "SlowDown", True), (404, "NoSuchBucket", False)]
)
def test_boto3s_upload_of_a_file(provider, aws, tmp_path, status, code, expected):
    provider.answers(status, f"<Error><Code>{code}</Code><Message>no</Message></Error>")
    (tmp_path / "empty").touch()
    assert verdict_of(aws("s3").upload_file, tmp_path / "empty", "bucket", "key") == (expected, 0)
