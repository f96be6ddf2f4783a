"""The runner's end of its two sockets. Each message is a msgpack list that begins with its kind.

From the worker:
    load SETTINGS | go_on | enter | share | run JOB... | stop JOB_ID KILL_AFTER

To the worker, of the runner's life:
    broken WHY TRACEBACK            the app did not import
    located URL NAMESPACE IS_EMPTY  from the first runner, which waits for `go_on`
    imported                        it has lifespans, and waits for `enter`
    lifespan_failed WHY TRACEBACK
    ready MANIFEST
    retire WHY                      it wants no more attempts
    reserve LANE                    it wants those of that handler only
    leftovers ANY                   whether completed attempts have left it work to finish
    needs_restart                   its lingering attempt ends only when the process does
    left                            it has left its lifespans, after the worker closed the socket

To the worker, of an attempt:
    attempt JOB_ID REQUEST KIND FIELDS  see rtq/_attempts/messages.py; REQUEST 0 wants no answer
    starved JOB_ID                  when it was told to stop, it was waiting for a full pool
    lingering JOB_ID REPORT...      its handler has ended, and its side work has not
    broke_shared JOB_ID             its neighbours may have relied on side work that was stopped
    done [JOB_ID REPORT...]...

Answers, as REQUEST VALUE, come on the second socket. A thread reads it, so that a sync call gets
its answer even from inside a blocked event loop.
"""

from __future__ import annotations

import itertools
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import msgpack

from rtq._attempts.messages import Message
from rtq._codec.values import pack

_CHUNK = 64 * 1024


def _reopened(old: socket.socket) -> socket.socket:
    new = socket.socket(fileno=old.detach())
    new.settimeout(None)  # The app may have set a default.
    return new


class Pipe:
    def __init__(self, main: socket.socket, answers: socket.socket) -> None:
        self.socket = main
        self._answers = answers
        self._unpacker = msgpack.Unpacker(max_buffer_size=0)
        self.unread: list[Any] = []
        self._lock = threading.RLock()
        self._unsent: list[bytes] = []
        self._requests = itertools.count(1)
        self._waiting: dict[int, Future[Any]] = {}
        self._reader: threading.Thread | None = None

    def reopen(self) -> None:
        """If the app has let gevent patch sockets and threads, a plain one would block them all."""
        self.socket = _reopened(self.socket)

    def next(self) -> list[Any]:
        while not self.unread:
            self.unread = self.receive()
        message: list[Any] = self.unread.pop(0)
        return message

    def receive(self) -> list[Any]:
        """The messages that one read completes. Raises EOFError once the worker has gone."""
        try:
            data = self.socket.recv(_CHUNK)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self._unpacker.feed(data)
        return list(self._unpacker)

    def send(self, *messages: object) -> None:
        data = b"".join(map(pack, messages))
        with self._lock:
            self._unsent.append(data)
            if len(self._unsent) > 1:  # A signal handler or a finalizer has printed, in mid-send.
                return
            try:
                for each in self._unsent:
                    self.socket.sendall(each)
            finally:
                self._unsent = []

    def tell(self, job_id: int, message: Message) -> None:
        self.send(("attempt", job_id, 0, *message.to_plain()))

    def ask(self, job_id: int, message: Message) -> Future[Any]:
        request, answer = next(self._requests), Future[Any]()
        answer.set_running_or_notify_cancel()  # Once sent, it cannot be taken back.
        self._waiting[request] = answer
        with self._lock:
            if self._reader is None:
                self._answers = _reopened(self._answers)
                self._reader = threading.Thread(target=self._read_answers, daemon=True)
                self._reader.start()
        self.send(("attempt", job_id, request, *message.to_plain()))
        return answer

    def _read_answers(self) -> None:
        unpacker = msgpack.Unpacker(max_buffer_size=0)
        with suppress(ConnectionError):
            while data := self._answers.recv(_CHUNK):
                unpacker.feed(data)
                for request, value in unpacker:
                    self._waiting.pop(request).set_result(value)
