"""A private Redis on loopback, for `rtq dev` and `rtq demo`."""

from __future__ import annotations

import fcntl
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rtq._connections import address
from rtq._connections.link import Link
from rtq._core import extras
from rtq._core.errors import InvalidInput, Misconfigured, Unavailable
from rtq._operator.tasks import queries
from rtq._worker.processes import start_guardian

_HOST = "127.0.0.1"
_START_SECONDS = 60  # It may have a long append-only file to read.


@dataclass
class LocalServer:
    url: str
    description: str
    _process: subprocess.Popen[bytes]

    def wait(self) -> None:
        raise Unavailable(f"the local server exited with status {self._process.wait()}")


def _is_served(port: int) -> bool:
    with suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
        return True
    return False


def _free_port(wanted: int) -> int | None:
    # A successful bind proves nothing: macOS lets 127.0.0.1 be bound beside a server on 0.0.0.0.
    if wanted and _is_served(wanted):
        return None
    with suppress(OSError), socket.create_server((_HOST, wanted)) as probe:
        return int(probe.getsockname()[1])
    return None


def _port(url: str | None, *, durable: bool) -> int | None:
    if url is None:
        # On the default port, apps and other commands find it with no set-up.
        return (durable and _free_port(6379)) or _free_port(0)
    where = address.parse(url)
    plain = where.kind == "single" and not (where.tls or where.login.password or where.db)
    if not (plain and where.hosts[0][0] in (_HOST, "localhost")):
        raise InvalidInput(
            "this starts a private server, so --url must be like redis://127.0.0.1:6380"
        )
    return _free_port(where.hosts[0][1])


def _command(port: int, folder: Path, *, durable: bool) -> tuple[list[str], str]:
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        argv = [program, "--bind", _HOST, "--port", str(port), "--dir", str(folder), "--save", ""]
        argv += ["--maxmemory-policy", "noeviction", "--appendonly", "yes" if durable else "no"]
        return argv, f"A private {Path(program).name}" + (
            f", with its data in {folder}." if durable else "."
        )
    if not extras.is_installed("fakeredis", "lupa"):
        raise Misconfigured(
            "found neither redis-server nor valkey-server on PATH; install one, or for an "
            f"in-memory stand-in, the extra rtq[testing]: {extras.install_command('testing')}"
        )
    return [sys.executable, "-m", "rtq._connections.embedded", str(port)], (
        "No redis-server or valkey-server is on PATH, so this is fakeredis: "
        "in memory only, and tasks are lost when it stops. Advice on its settings does not apply."
    )


def _lock(folder: Path) -> IO[str]:
    """Open and lock the server's log, since two servers in one folder would corrupt its data."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            (folder / ".gitignore").write_text("*\n")
        log = (folder / "server.log").open("a+")
    except OSError as error:
        raise InvalidInput(f"--dir cannot be {folder}: {error.strerror}") from None
    try:
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        log.close()
        raise InvalidInput(
            f"another `rtq dev` is using {folder}; stop it, or choose another --dir"
        ) from None
    log.truncate(0)
    return log


def _await_start(process: subprocess.Popen[bytes], url: str, log: IO[str]) -> None:
    link, deadline = Link(address.parse(url), "default"), time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(Unavailable):
            link.run(queries.now())
            link.close()
            return
    log.seek(0)
    raise Unavailable(f"the local server did not start: {' '.join(log.read().splitlines()[-2:])}")


@contextmanager
def local_server(url: str | None, folder: Path | None) -> Iterator[LocalServer]:
    """With a folder, the server keeps an append-only file there."""
    durable = folder is not None
    with ExitStack() as stack:
        home = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rtq-")))
        log = stack.enter_context(_lock(home))
        if not (port := _port(url, durable=durable)):
            raise InvalidInput("the port in --url is taken; choose another")
        argv, description = _command(port, home, durable=durable)
        guardian = stack.enter_context(start_guardian(None))
        assert guardian.stdin
        # In its own session, so that Ctrl-C reaches the worker first.
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        guardian.stdin.write(b"+%d\n" % process.pid)
        try:
            url = f"redis://{_HOST}:{port}/0"
            _await_start(process, url, log)
            yield LocalServer(url, description, process)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
                guardian.stdin.write(b"-%d\n" % process.pid)
