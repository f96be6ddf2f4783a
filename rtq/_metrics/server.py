"""The HTTP endpoints of a worker or a monitor.

Besides /metrics, they are /livez (this process answers), /readyz (it has finished starting) and
/healthz (Redis works).
"""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from rtq._connections.address import Address
from rtq._core.errors import InvalidInput
from rtq._metrics.collector import FleetCollector
from rtq._wording.logs import log


@contextmanager
def serve(
    host: str, port: int, address: Address, namespace: str, has_started: Callable[[], bool]
) -> Iterator[None]:
    collector, registry = FleetCollector(address, namespace), CollectorRegistry()
    registry.register(collector)

    class Requests(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, status, kind, body = self.path.partition("?")[0], 200, "text/plain", b"ok\n"
            if path in ("/metrics", "/"):
                encode, kind = choose_encoder(self.headers.get("Accept", ""))
                body = encode(registry)
            elif path == "/healthz":
                healthy, words = collector.health()
                status, body = 200 if healthy else 503, f"{words}\n".encode()
            elif path == "/readyz" and not has_started():
                status, body = 503, b"still starting\n"
            elif path not in ("/livez", "/readyz"):
                status, body = 404, b"try /metrics, /livez, /readyz or /healthz\n"
            with suppress(ConnectionError):  # The scraper gave up.
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    # Not an HTTPServer, which looks up the host's name as it binds. On macOS that can take 30 s.
    class Server(ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Requests)
    except OSError as error:
        raise InvalidInput(
            f"--metrics cannot listen on {host}:{port}: {error.strerror}; choose another address"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        log.info("serving metrics at http://%s:%d/metrics", host, server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
