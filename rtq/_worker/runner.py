"""The worker's handle on one runner process. rtq/_runner/messages.py lists the messages."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

from rtq._attempts.messages import Message
from rtq._codec import framing
from rtq._runner.messages import Proceed
from rtq._wording.logs import log
from rtq._worker.processes import Processes

_CHUNK = 128 * 1024
# How long a dismissed runner has to leave its lifespans, and then to run its atexit hooks.
_LEAVE_SECONDS, _EXIT_SECONDS = 10.0, 3.0


class _SocketWriter:
    """Writes to a socket without ever blocking the loop."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.socket = sock
        self._unsent = bytearray()
        self._loop = asyncio.get_running_loop()
        self._stalled = False

    def write(self, data: bytes) -> None:
        self._unsent += data
        if not self._stalled:
            self._flush()

    def _flush(self) -> None:
        try:
            del self._unsent[: self.socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # The runner is dead, and SIGCHLD will say so.
            self._unsent.clear()
        if self._stalled != bool(self._unsent):
            self._stalled = not self._stalled
            if self._stalled:
                self._loop.add_writer(self.socket, self._flush)
            else:
                self._loop.remove_writer(self.socket)

    def close(self) -> None:
        self._loop.remove_reader(self.socket)
        self._loop.remove_writer(self.socket)
        self._stalled = False
        self.socket.close()


def _socket_pair(near: ExitStack, far: ExitStack) -> tuple[socket.socket, socket.socket]:
    """Each end closes with its stack."""
    ours, theirs = socket.socketpair()
    return near.enter_context(ours), far.enter_context(theirs)


class Runner:
    def __init__(
        self,
        processes: Processes,
        on_message: Callable[[Runner, Message], object],
        on_exit: Callable[[Runner, int], object],
        hash_seed: int | None = None,
    ) -> None:
        self.hash_seed = hash_seed
        self.build = ""
        """The build of the code that it has imported. Empty until it is ready."""
        self.attempts_given = 0
        self.reserved_for: str | None = None
        """The one handler that it may run from now on."""
        self.in_lifespans = False
        self.ready = False
        self.shared = False
        self.retiring = False
        self.killed = False
        self._processes = processes
        self._on_message = on_message
        self._on_exit = on_exit
        self._loop = asyncio.get_running_loop()
        self._exited = self._loop.create_future()
        self._deadline: asyncio.TimerHandle | None = None
        self._unpacker = framing.stream_reader()
        self._last_messages: list[Message] = []
        """Messages from a dying runner. They are passed on once all its processes have ended."""
        with ExitStack() as near, ExitStack() as far:
            main, far_main = _socket_pair(near, far)
            answers, far_answers = _socket_pair(near, far)
            fds = [far_main.fileno(), far_answers.fileno()]
            argv = [sys.executable, "-P", "-m", "rtq._runner", *map(str, fds)]
            variables = {"PYTHONHASHSEED": str(hash_seed)} if hash_seed else {}
            self.pid = processes.spawn(argv, variables, fds, self._note_exit)
            near.pop_all()
        self._main, self._answers = _SocketWriter(main), _SocketWriter(answers)
        self._loop.add_reader(main, self._read)

    @property
    def is_dismissed(self) -> bool:
        return self._deadline is not None

    @property
    def is_dying(self) -> bool:
        return self.killed or self._exited.done()

    def send(self, message: Message) -> None:
        self._main.write(framing.pack(message.to_plain()))

    def answer(self, request: int, value: object) -> None:
        self._answers.write(framing.pack((request, value)))

    def enter(self) -> None:
        """Let a runner that has imported the app enter its lifespans."""
        self.in_lifespans = True
        self.send(Proceed())

    def dismiss(self) -> None:
        """Ask a runner to exit, which lets its lifespans end and its atexit hooks run."""
        if not self._deadline:
            seconds = _LEAVE_SECONDS if self.in_lifespans else _EXIT_SECONDS
            self._deadline = self._loop.call_later(seconds, self._kill_if_late)
            with suppress(OSError):
                self._main.socket.shutdown(socket.SHUT_WR)

    def note_left_lifespans(self, *, has_side_work: bool) -> None:
        """An ordinary exit would wait for side work, so a runner that has some is killed now."""
        self.in_lifespans = False
        self._loop.call_later(0 if has_side_work else _EXIT_SECONDS, self.kill)

    def kill(self) -> None:
        if not self._exited.done():
            self.killed = True
            self.signal(signal.SIGKILL)

    def signal(self, number: int) -> None:
        if not self._exited.done():  # After its exit, the pid may be another process's.
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)

    async def wait(self) -> None:
        """Wait for a runner that was dismissed or killed. Even SIGKILL can take a while."""
        await asyncio.wait([self._exited], timeout=_LEAVE_SECONDS + _EXIT_SECONDS + 1)

    async def clean_up(self) -> None:
        """After its exit: end all that it started, and only then pass on its last messages."""
        await self._processes.end({self.pid})
        for message in self._last_messages:
            self._on_message(self, message)

    def _kill_if_late(self) -> None:
        if self.in_lifespans and not self._exited.done():
            log.warning("a runner is killed, as its lifespans did not end in %d s", _LEAVE_SECONDS)
        self.kill()

    def _note_exit(self, status: int) -> None:
        self._exited.set_result(None)
        while self._read():
            pass
        self._main.close()
        self._answers.close()
        self._on_exit(self, status)

    def _read(self) -> bool:
        try:
            data = self._main.socket.recv(_CHUNK)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self._main.socket)
            return False
        self._unpacker.feed(data)
        for plain in self._unpacker:
            message = Message.from_plain(*plain)
            if self.is_dying:
                self._last_messages.append(message)
            else:
                self._on_message(self, message)
        return True
