"""A stand-in for a model, on loopback, that speaks OpenAI's chat protocol and needs no key.

As the editor it always picks the same topics. As a researcher it quotes what its search found.
"""

import json
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

NAME = "openai-chat:gpt-4o"  # So that its tokens have a price.
TOPICS = ["outage error", "probe function", "checkpoint"]

Json = dict[str, Any]


class MockModel(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Requests)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answered: list[str] = []
        """The conversation of each request that got an answer."""
        self.down = False
        """While true, researchers get a 503."""
        self.refused: list[str] = []
        self.may_finish = threading.Event()
        """Until it is set, a researcher's last request hangs, and is then dropped."""
        self.may_finish.set()
        self.hung: list[str] = []


def call(tool: str, **arguments: object) -> Json:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"id": uuid.uuid4().hex, "type": "function", "function": function}


def as_editor(prompts: list[str], results: list[str]) -> Json:
    if not results:
        return {"tool_calls": [call("delegate", topic=topic) for topic in TOPICS]}
    title = "How work survives" + (f", draft {len(prompts)}" if prompts[1:] else "")
    return {"tool_calls": [call("final_result", title=title, findings=results[: len(TOPICS)])]}


def as_researcher(topic: str, results: list[str]) -> Json:
    if not results:
        return {"tool_calls": [call("search", phrase=topic) | {"index": 0}]}
    prose = [" ".join(each.split()) for each in json.loads(results[0]) if each[0].isalpha()]
    found = [each for text in prose for each in re.split(r"(?<=\.) ", text) if topic in each]
    return {"content": min(found, key=lambda each: each.index(topic), default="Nothing is known.")}


class Requests(BaseHTTPRequestHandler):
    server: MockModel

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        conversation = json.dumps(request["messages"])
        prompts, results = (
            [each["content"] for each in request["messages"] if each["role"] == role]
            for role in ("user", "tool")
        )
        if any(tool["function"]["name"] == "delegate" for tool in request["tools"]):
            self.answer(request, conversation, as_editor(prompts, results))
        elif self.server.down:
            self.server.refused.append(conversation)
            self.reply(503, "application/json", '{"error": {"message": "overloaded"}}')
        elif results and not self.server.may_finish.is_set():
            self.server.hung.append(conversation)
            self.server.may_finish.wait()
        else:
            self.answer(request, conversation, as_researcher(prompts[0], results))

    def answer(self, request: Json, conversation: str, message: Json) -> None:
        self.server.answered.append(conversation)
        read, written = len(conversation) // 4, len(json.dumps(message)) // 4
        choice = {
            "index": 0,
            "delta" if request.get("stream") else "message": {"role": "assistant", **message},
            "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
        }
        completion = {
            "id": uuid.uuid4().hex,
            "object": "chat.completion.chunk" if request.get("stream") else "chat.completion",
            "created": int(time.time()),
            "model": request["model"],
            "choices": [choice],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            },
        }
        if request.get("stream"):
            self.reply(200, "text/event-stream", f"data: {json.dumps(completion)}\n\n")
        else:
            self.reply(200, "application/json", json.dumps(completion))

    def reply(self, status: int, kind: str, body: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
