import urllib.request

import pytest

from rtq._connections import address
from rtq._metrics.server import serve
from tests.support.servers import free_port


def test_serving_metrics_looks_up_no_name(server, monkeypatch):
    """On macOS, a reverse look-up can take 30 s."""
    monkeypatch.setattr("socket.getfqdn", pytest.fail)
    port = free_port()
    with (
        serve("127.0.0.1", port, address.parse(server.url), "default", lambda: True),
        urllib.request.urlopen(f"http://127.0.0.1:{port}/livez", timeout=20) as response,
    ):
        assert response.read() == b"ok\n"
