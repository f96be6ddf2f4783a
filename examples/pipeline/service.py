"""A local stand-in for a rate-limited model API: `python service.py [PORT]`.

POST /ask takes a prompt. It answers 429 above ten requests a second, and 503 during an outage.
POST /down and /up begin and end an outage. GET /log lists the prompts that it has answered.
"""

import json
import sys
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PER_SECOND = 10
THINKING_SECONDS = 0.3


class Service(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Requests)
        self.down = False
        self.answered: list[str] = []
        self._recent = deque([float("-inf")] * PER_SECOND, maxlen=PER_SECOND)
        self._lock = threading.Lock()

    def admits(self) -> bool:
        with self._lock:
            if admitted := time.monotonic() - self._recent[0] >= 1:
                self._recent.append(time.monotonic())
            return admitted


class Requests(BaseHTTPRequestHandler):
    server: Service

    def do_GET(self) -> None:
        self.reply(200, self.server.answered)

    def do_POST(self) -> None:
        prompt = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if self.path in ("/down", "/up"):
            self.server.down = self.path == "/down"
            self.reply(200, "ok")
        elif self.server.down:
            self.reply(503, "down for maintenance")
        elif not self.server.admits():
            self.reply(429, "slow down")
        else:
            time.sleep(THINKING_SECONDS)
            self.server.answered.append(prompt)
            answer = [17, 23, 42] if prompt.startswith("triage") else f"done: {prompt}"
            self.reply(200, {"answer": answer, "cost": "0.05"})

    def reply(self, status: int, body: object) -> None:
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    Service(int(sys.argv[1]) if sys.argv[1:] else 8700).serve_forever()
