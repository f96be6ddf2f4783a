"""A mock of any provider on loopback, which gives the answer that a test has set."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.last_request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body, headers = self.server.reply
        if status is None:
            return
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (usual | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST

    def log_message(self, *args):
        pass


class Provider(ThreadingHTTPServer):
    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def answers(self, status, body=b"", headers=None):
        """With no status, it drops the connection."""
        text = json.dumps(body) if isinstance(body, dict) else body
        self.reply = status, text.encode() if isinstance(text, str) else text, headers or {}


@contextmanager
def mock_provider():
    with pytest.MonkeyPatch.context() as patch, Provider(("127.0.0.1", 0), Handler) as server:
        # The clients must use no account, proxy or metadata service of this machine.
        for name in list(os.environ):
            if name.startswith(("AWS_", "GOOGLE_", "GEMINI_")):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CSM_ENABLED", "false")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        for name in ("no_proxy", "NO_PROXY"):
            patch.setenv(name, "*")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def gemini_at(url):
    genai = pytest.importorskip("google.genai")
    options = {"base_url": url, "retry_options": {"attempts": 1}}
    return genai.Client(vertexai=False, api_key="none", http_options=options)
