"""Private Redis servers on free loopback ports. $RTQ_TEST_SERVER chooses the program."""

import itertools
import os
import random
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.waiting import until

_chosen = os.environ.get("RTQ_TEST_SERVER")
SERVER_NAMES = [_chosen] if _chosen else ["redis-server", "valkey-server"]
_BAND = 2000
_port_numbers = itertools.count(random.SystemRandom().randrange(_BAND))


def program(*names):
    """A program that a test needs. Without it the test is skipped, but under CI it fails."""
    for name in names:
        if found := shutil.which(name):
            return found
    problem = f"needs {names[0]} on PATH"
    raise (pytest.fail if os.environ.get("CI") else pytest.skip).Exception(problem)


def free_port():
    """Below the ephemeral range, and in a band of this pytest process's own, so that nothing takes
    the port while a server restarts. A port comes round again only after all the others."""
    band = 11000 + _BAND * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10)
    while True:
        port = band + next(_port_numbers) % _BAND
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def tls_lines(folder, name):
    """Configuration for a self-signed certificate with one name, such as `DNS:localhost`."""
    key, cert = folder / "key.pem", folder / "cert.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    files = ["-addext", f"subjectAltName={name}", "-keyout", key, "-out", cert]
    subprocess.run([program("openssl"), *request.split(), *files], check=True, capture_output=True)
    lines = [f"tls-cert-file {cert}", f"tls-key-file {key}", f"tls-ca-cert-file {cert}"]
    return [*lines, "tls-auth-clients no"]


class Server:
    def __init__(self, folder, *lines, sentinel=False):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.folder = Path(tempfile.mkdtemp(prefix=f"{self.port}-", dir=folder))
        config = self.folder / "redis.conf"
        basics = ["bind 127.0.0.1", f"port {self.port}", f"dir {self.folder}", "logfile log"]
        if not sentinel:
            basics += ['save ""', "enable-debug-command yes", "repl-diskless-sync-delay 0"]
        config.write_text("\n".join([*basics, *lines, ""]))
        chosen = program(*SERVER_NAMES)
        self._argv = [chosen, str(config), *(["--sentinel"] if sentinel else [])]
        self.client = redis.Redis(
            "127.0.0.1", self.port, protocol=2, socket_timeout=60, retry=Retry(NoBackoff(), 0)
        )
        self.start()

    def start(self, timeout=30):
        self.process = subprocess.Popen(self._argv, stdout=subprocess.DEVNULL)
        until(self._answers, timeout, every=0.005)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.RedisError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()
