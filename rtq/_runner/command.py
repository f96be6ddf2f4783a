"""Command tasks: running a program, and relaying its output and its requests."""

from __future__ import annotations

import os
import re
import selectors
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rtq._api.context import Context
from rtq._api.current_context import current
from rtq._attempts import writes
from rtq._attempts.endings import AttemptEnded
from rtq._codec.values import to_json
from rtq._core.text import describe_exit
from rtq._runner import interruption
from rtq._runner.classify import EndAttempt
from rtq._runner.interface import Interface
from rtq._runner.scratch import scratch_folder

_TAIL_BYTES = 256 * 1024
_FLUSH_SECONDS = 0.1


class _Output:
    """Keeps the tail of a program's output, and sends it at a fixed pace."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.tail = bytearray()
        self._size = self._sent = 0
        self._sent_at = 0.0

    def read(self, fd: int) -> bool:
        """Returns False at the end of the output."""
        data = os.read(fd, _TAIL_BYTES)
        self._size += len(data)
        self.tail += data
        del self.tail[:-_TAIL_BYTES]
        return bool(data)

    def flush(self, *, now: bool = False) -> None:
        if self._size > self._sent and (now or time.monotonic() - self._sent_at >= _FLUSH_SECONDS):
            unsent = bytes(self.tail[self._sent - self._size :])
            self._context._execution.tell(writes.AppendOutput(unsent, self._size))
            self._sent, self._sent_at = self._size, time.monotonic()


def _write_task_files(context: Context, folder: Path) -> dict[str, str]:
    """Write the files that tell the program of its task. Returns the variables that name them."""
    handoff, parents = context.handoff, context.parents.values()
    task = {
        "id": context.id,
        "attempt": context.attempt,
        "failures": context.failures,
        "handoff": handoff,
        "parents": [
            {"id": p.id, "state": p.state, "result": p.result, "error": p.error} for p in parents
        ],
    }
    (folder / "handoff.txt").write_text(str(handoff), encoding="utf-8")
    (folder / "task.json").write_text(to_json(task), encoding="utf-8")
    return {
        "RTQ_TASK_ID": context.id,
        "RTQ_ATTEMPT": str(context.attempt),
        "RTQ_HANDOFF_FILE": str(folder / "handoff.txt"),
        "RTQ_TASK_FILE": str(folder / "task.json"),
        "RTQ_SOCKET": str(folder / "socket"),
    }


class _Group:
    """A program, and all that it has started."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self.is_terminated = False

    def signal(self, number: int) -> bool:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
            return True
        return False

    def terminate(self) -> None:
        self.is_terminated = True
        self.signal(signal.SIGTERM)

    def is_running(self) -> bool:
        """After SIGTERM, wait for the whole group: a shell dies before its children clean up."""
        return self._process.poll() is None or (self.is_terminated and self.signal(0))


def _relay(
    group: _Group,
    fd: int,
    output: _Output,
    interface: Interface,
    server: socket.socket,
) -> None:
    """Serve the program until it exits. Its output may not end, if a child keeps that open."""
    with selectors.DefaultSelector() as selector:

        def accept() -> bool:
            client = server.accept()[0]
            selector.register(client, selectors.EVENT_READ, interface.serve(client))
            return True

        selector.register(fd, selectors.EVENT_READ, partial(output.read, fd))
        selector.register(server, selectors.EVENT_READ, accept)
        while group.is_running():
            for key, _ in selector.select(_FLUSH_SECONDS if fd in selector.get_map() else 0.01):
                if not key.data():
                    selector.unregister(key.fileobj)
            output.flush()


def _ending(status: int, output: str, outage_pattern: str | None) -> EndAttempt:
    last_line = output.rstrip().rpartition("\n")[2][-300:]
    error = f"the program {describe_exit(status)}" + (f": {last_line}" if last_line else "")
    if status == os.EX_TEMPFAIL or (outage_pattern and re.search(outage_pattern, output, re.M)):
        outcome = "outage"
    else:
        outcome = "crashed" if status < 0 else "error"
    return EndAttempt(
        outcome, error, output[-4000:], kind=f"exit {status}" if status > 0 else "crashed"
    )


def _start(argv: list[str], cwd: str | None, env: dict[str, str]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    except OSError as error:
        problem = f"cannot start {argv[0]!r}: {error.strerror} ({error.filename})"
        raise EndAttempt("error", problem, kind=type(error).__name__) from None


def run_command(
    environment: Mapping[str, str],
    scratch: str,
    /,
    argv: list[str],
    *,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    outage_pattern: str | None = None,
) -> Any:
    """Run a command task. The runner passes the first two arguments, and the task the rest."""
    context = current()
    output = _Output(context)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(scratch_folder(scratch)))
        variables = _write_task_files(context, folder)
        server = stack.enter_context(
            socket.create_server(variables["RTQ_SOCKET"], family=socket.AF_UNIX)
        )
        interface = stack.enter_context(Interface(context))
        process = _start(argv, cwd, {**environment, **(env or {}), **variables})
        assert process.stdout
        fd = stack.enter_context(process.stdout).fileno()
        group = _Group(process)
        try:
            with interruption.calling(group.terminate):
                _relay(group, fd, output, interface, server)
        finally:
            group.signal(signal.SIGKILL)
            process.wait()
        os.set_blocking(fd, False)
        with suppress(BlockingIOError):
            output.read(fd)
        output.flush(now=True)
    if group.is_terminated:  # An exit status of 0 would not mean that the work is done.
        raise AttemptEnded
    if interface.ending:
        raise interface.ending
    if process.returncode:
        raise _ending(process.returncode, output.tail.decode(errors="replace"), outage_pattern)
    return interface.result
