"""Each option of a URL is honoured or refused, and means what it means to redis-py."""

import socket
import subprocess
import sys

import pytest
from redis.connection import parse_url

import rtq
from rtq._connections import address


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("redis://h?max_connections=5", "sets max_connections, but rtq needs"),
        ("redis://h?protocol=3", "sets protocol"),
        ("redis://h?encoding=latin-1", "sets encoding"),
        ("redis://h?decode_responses=false", "sets decode_responses"),
        ("redis://h?retry_on_timeout=false", "sets retry_on_timeout"),
        ("redis://h?socket_connect_timeout=hunter2", "socket_connect_timeout as a number"),
        ("redis://h?socket_timeout=0", "socket_timeout as a number"),
        ("redis://h?health_check_interval=-1", "health_check_interval as a number"),
        ("redis://h?socket_keepalive=hunter2", "true or false"),
        ("redis://h?client_name=a+b", "no spaces"),
        ("redis://h?db=1&db=2", "db twice"),
        ("redis://:hunter2@h?password=other", "password twice"),
        ("redis://h?sentinel_password=hunter2", "sentinel_ options"),
        ("redis://h?password_file=a%00b", "null character"),
        ("redis://h?credential_provider=hunter2", "MODULE:NAME"),
        ("redis://:hunter2@h?credential_provider=a:b", "keep one"),
        ("redis://user@h?credential_provider=a:b", "keep one"),
        ("rediss://h?ssl_check_hostname=hunter2", "true or false"),
        ("rediss://h?ssl_check_hostname=true&ssl_cert_reqs=none", "remove one"),
        ("rediss://h?ssl_keyfile=key.pem", "needs an ssl_certfile"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(url, words):
    with pytest.raises(rtq.InvalidInput, match=words) as caught:
        rtq.App(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "redis://u:p%40%2F%23@Host:7/3",
        "redis://user@[::1]:7/3?db=4&password=a+b%26",
        "rediss://:p:q@h:7?socket_timeout=1.5&socket_connect_timeout=2&socket_keepalive=no",
        "redis://h:7?health_check_interval=30&client_name=web&socket_timeout=",
        "redis://h:7?protocol=2&encoding=UTF-8&retry_on_timeout=True&decode_responses=1",
        "unix://u:p@/run/a%20b.sock?db=2",
    ],
)
def test_a_url_means_what_it_means_to_redis_py(url):
    ours, theirs = address.parse(url), parse_url(url)
    host, port = ours.hosts[0] if ours.hosts else (None, None)
    read = {
        "host": host,
        "port": port,
        "path": ours.path,
        "db": ours.db,
        "username": ours.login.username,
        "password": ours.login.password,
        "socket_timeout": ours.timeout,
        "socket_connect_timeout": ours.connect_timeout,
        "socket_keepalive": ours.keepalive,
        "health_check_interval": ours.max_idle,
        "client_name": ours.client_name,
    }
    expected = {name: theirs[name] for name in read if name in theirs}
    assert len(expected) >= 2
    assert {name: read[name] for name in expected} == expected


def test_the_connect_timeout_keepalive_and_the_name_reach_the_connection(server, monkeypatch):
    def connect(node, timeout):
        made.append((create(node, timeout), timeout))
        return made[-1][0]

    made, create = [], socket.create_connection
    monkeypatch.setattr(socket, "create_connection", connect)
    app = rtq.App(f"{server.url}?socket_connect_timeout=17&socket_keepalive=false&client_name=web")
    app.counts()
    ((sock, timeout),) = made
    assert (timeout, sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)) == (17, 0)
    assert "web" in {client["name"] for client in server.client.client_list()}


@pytest.mark.parametrize(("interval", "opened"), [(600, 1), (7200, 0), (0, 0)])
def test_a_connection_that_was_idle_past_the_health_check_interval_is_replaced(
    server, interval, opened
):
    def connections():
        return server.client.info("stats")["total_connections_received"]

    app = rtq.App(f"{server.url}?health_check_interval={interval}")
    app.counts()
    before = connections()
    app._client.link._connections._idle[0].idle_since -= 3600
    app.counts()
    assert connections() - before == opened


def test_an_enqueue_does_not_import_redis_py(server):
    program = "import sys, rtq; rtq.App(sys.argv[1]).command.enqueue(['true']); print(*sys.modules)"
    assert (
        b"redis" not in subprocess.check_output([sys.executable, "-c", program, server.url]).split()
    )


@pytest.mark.parametrize("url", ["redis://127.0.0.1:{}/99", "redis+cluster://127.0.0.1:{}"])
def test_a_url_that_does_not_fit_the_server_is_misconfigured(server, url):
    with pytest.raises(rtq.Misconfigured, match="check the URL"):
        rtq.App(url.format(server.port)).counts()
