"""A model on loopback that speaks OpenAI's and Anthropic's protocols, streamed or not.

The prompt is its script: turns apart by " | ". A turn is text, or calls such as `add{"a": 1}` apart
by " & ". In text, RESULTS stands for what the tools have returned so far.
"""

import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100
MODELS = {"openai": "gpt-4o", "anthropic": "claude-sonnet-4-6"}

_ids = map("call_{}".format, itertools.count())


class Request(NamedTuple):
    model: str
    prompt: str
    turn: int


class Trouble(NamedTuple):
    """With a status of 200, the stream breaks off after its first word."""

    status: int
    retry_after: int | None = None


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {"NO_PROXY": "*", "no_proxy": "*"}
        for sdk in ("OPENAI", "ANTHROPIC"):
            self.environment |= {f"{sdk}_BASE_URL": url, f"{sdk}_API_KEY": "none"}
        self.reset()

    def reset(self):
        self.requests, self.trouble = [], lambda request: None
        self.reports_usage = True

    @property
    def turns(self):
        return [request.turn for request in self.requests]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


def text_of(content):
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


def results_in(messages):
    for message in messages:
        if message["role"] == "tool":
            yield message["content"]
        elif isinstance(blocks := message.get("content"), list):
            yield from (text_of(b["content"]) for b in blocks if b["type"] == "tool_result")


def is_prompt(message):
    return message["role"] == "user" and text_of(message["content"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        messages = body.get("messages") or Responses.messages(body["input"])
        messages = messages[max(n for n, each in enumerate(messages) if is_prompt(each)) :]
        turn = 1 + sum(each["role"] == "assistant" for each in messages)
        request = Request(body["model"], text_of(messages[0]["content"]), turn)
        self.server.requests.append(request)
        trouble = self.server.trouble(request)
        protocol = {"completions": OpenAI, "responses": Responses}.get(
            self.path.split("/")[-1], Anthropic
        )
        if trouble and trouble.status != 200:
            headers = {"Retry-After": trouble.retry_after, "Set-Cookie": "session=secret"}
            error = {"type": "error", "error": {"type": "trouble", "message": "not now"}}
            return self.reply(trouble.status, "application/json", json.dumps(error), headers)
        line = request.prompt.split(" | ")[turn - 1]
        found = [re.fullmatch(r"(\w+)(\{.*\})", each) for each in line.split(" & ")]
        calls = [(next(_ids), *each.groups()) for each in found if each]
        text = "" if calls else line.replace("RESULTS", ",".join(results_in(messages)))
        if not body.get("stream"):
            whole = protocol.whole(request.model, text, calls)
            if not self.server.reports_usage:
                del whole["usage"]
            return self.reply(200, "application/json", json.dumps(whole))
        events = list(protocol.events(request.model, re.findall(r"\S+ ?", text), calls))
        if trouble:
            events[protocol.FIRST_WORD + 1 :] = [protocol.OVERLOAD]
        lines = (f"event: {e.get('type', 'chunk')}\ndata: {json.dumps(e)}\n\n" for e in events)
        return self.reply(200, "text/event-stream", "".join(lines))

    def reply(self, status, kind, body, headers=()):
        self.send_response(status)
        own = {"Content-Type": kind, "Content-Length": len(body), "Connection": "close"}
        for name, value in (own | dict(headers)).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


class OpenAI:
    FIRST_WORD = 0
    OVERLOAD = {"error": {"message": "not now", "type": "server_error"}}  # noqa: RUF012

    @staticmethod
    def whole(model, text, calls):
        message = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [
                {"index": n, "id": id, "type": "function", "function": {"name": f, "arguments": a}}
                for n, (id, f, a) in enumerate(calls)
            ]
        reason = "tool_calls" if calls else "stop"
        return {
            "id": "reply",
            "object": "chat.completion",
            "created": 1,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": INPUT_TOKENS,
                "completion_tokens": OUTPUT_TOKENS,
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    @classmethod
    def events(cls, model, words, calls):
        last = cls.whole(model, "", calls) | {"object": "chat.completion.chunk"}
        for word in words:
            yield last | {"choices": [{"index": 0, "delta": {"content": word}}], "usage": None}
        (choice,) = last["choices"]
        choice["delta"] = choice.pop("message")
        yield last


class Responses:
    """OpenAI's Responses API."""

    FIRST_WORD = 0
    OVERLOAD = OpenAI.OVERLOAD

    @staticmethod
    def messages(items):
        messages = []
        for item in items:
            if item.get("type") == "function_call_output":
                messages.append({"role": "tool", "content": text_of(item["output"])})
            elif item.get("role") == "user":
                messages.append(item)
            elif messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant"})
        return messages

    @staticmethod
    def whole(model, text, calls):
        uses = [
            {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
            for id, name, arguments in calls
        ]
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": next(_ids), "role": "assistant", "content": content}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        return {
            "id": "reply",
            "model": model,
            "status": "completed",
            "output": uses or [message | {"status": "completed"}],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }

    @classmethod
    def events(cls, model, words, calls):
        yield from ({"type": "response.output_text.delta", "delta": word} for word in words)
        yield {"type": "response.completed", "response": cls.whole(model, "".join(words), calls)}


class Anthropic:
    FIRST_WORD = 2
    OVERLOAD = {"type": "error", "error": {"type": "overloaded_error", "message": "not now"}}  # noqa: RUF012

    @staticmethod
    def whole(model, text, calls):
        uses = [
            {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
            for id, name, arguments in calls
        ]
        return {
            "id": "reply",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": uses or [{"type": "text", "text": text}],
            "stop_reason": "tool_use" if calls else "end_turn",
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
        }

    @classmethod
    def events(cls, model, words, calls):
        whole = cls.whole(model, "", calls)
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        for index, block in enumerate(whole["content"]):
            deltas = [{"type": "text_delta", "text": word} for word in words]
            if calls:
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
                block["input"] = {}
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            yield {"type": "content_block_stop", "index": index}
        end = {"stop_reason": whole["stop_reason"]}
        yield {"type": "message_delta", "delta": end, "usage": whole["usage"]}
        yield {"type": "message_stop"}
