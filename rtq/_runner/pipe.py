"""The runner's end of its two sockets. The first carries the messages in messages.py.

The second carries the answers to attempts' requests. A thread reads it, so that a sync call gets
its answer even while it blocks the event loop.
"""

from __future__ import annotations

import itertools
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from rtq._attempts.messages import Message
from rtq._codec import framing
from rtq._runner.messages import FromAttempt

_CHUNK = 64 * 1024


def _reopened(old: socket.socket) -> socket.socket:
    new = socket.socket(fileno=old.detach())
    new.settimeout(None)  # The app may have set a default.
    return new


class _Answer(Future[Any]):
    """A class of its own, so that pools.py does not take it for a call in a pool."""


class Pipe:
    def __init__(self, main: socket.socket, answers: socket.socket) -> None:
        self.socket = main
        self._answers = answers
        self._unpacker = framing.stream_reader()
        self.unread: list[Message] = []
        self._lock = threading.RLock()
        self._unsent: list[bytes] = []
        self._requests = itertools.count(1)
        self._waiting: dict[int, Future[Any]] = {}
        self._reader: threading.Thread | None = None

    @property
    def is_sending(self) -> bool:
        return bool(self._unsent)

    def reopen(self) -> None:
        """If the app has let gevent patch sockets, an unpatched one would block every greenlet."""
        self.socket = _reopened(self.socket)

    def next(self) -> Message:
        while not self.unread:
            self.unread = self.receive()
        return self.unread.pop(0)

    def receive(self) -> list[Message]:
        """The messages that one read completes. Raises EOFError once the worker has gone."""
        try:
            data = self.socket.recv(_CHUNK)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self._unpacker.feed(data)
        return [Message.from_plain(*plain) for plain in self._unpacker]

    def send(self, message: Message) -> None:
        data = framing.pack(message.to_plain())
        with self._lock:
            self._unsent.append(data)
            if len(self._unsent) > 1:  # A signal handler or a finalizer has printed during a send.
                return
            try:
                for each in self._unsent:
                    self.socket.sendall(each)
            finally:
                self._unsent = []

    def tell(self, job_id: int, message: Message) -> None:
        self.send(FromAttempt(job_id, 0, message.to_plain()))

    def ask(self, job_id: int, message: Message) -> Future[Any]:
        request, answer = next(self._requests), _Answer()
        answer.set_running_or_notify_cancel()  # Once sent, it cannot be taken back.
        self._waiting[request] = answer
        with self._lock:
            if self._reader is None:
                self._answers = _reopened(self._answers)
                self._reader = threading.Thread(target=self._read_answers, daemon=True)
                self._reader.start()
        self.send(FromAttempt(job_id, request, message.to_plain()))
        return answer

    def _read_answers(self) -> None:
        unpacker = framing.stream_reader()
        with suppress(ConnectionError):
            while data := self._answers.recv(_CHUNK):
                unpacker.feed(data)
                for request, value in unpacker:
                    self._waiting.pop(request).set_result(value)
