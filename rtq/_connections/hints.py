"""Listening for hints. One thread and one connection serve every listener of a channel."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from rtq._connections import faults
from rtq._connections.primary import Primary
from rtq._connections.wire import Connection

_TICK_SECONDS = 0.5
# A program that waits for one result after another keeps its subscription in between.
_LINGER_SECONDS = 2.0
_PING_SECONDS = 20.0
_RETRY_SECONDS = 1.0


class Hints:
    def __init__(self, primary: Primary, channel: str) -> None:
        self._primary = primary
        self._channel = channel
        # The garbage collector may end a listener on a thread that holds the lock already.
        self._lock = threading.RLock()
        self._listeners: dict[str, list[weakref.ref[Callable[[], object]]]] = {}
        self._left_at = 0.0
        self._running = False

    @contextmanager
    def listen(self, topic: str, ring: Callable[[], object]) -> Iterator[None]:
        """Call `ring`, on another thread, at each hint and whenever one may have been missed."""
        # Hold the listener weakly, so that a wait in an abandoned event loop can be collected.
        listener = weakref.ref(ring)
        with self._lock:
            if not self._running:
                threading.Thread(target=self._run, name="rtq-hints", daemon=True).start()
                self._running = True
            self._listeners.setdefault(topic, []).append(listener)
        try:
            yield
        finally:
            with self._lock:
                self._left_at = time.monotonic()
                self._listeners[topic].remove(listener)
                if not self._listeners[topic]:
                    del self._listeners[topic]

    def _ring(self, topics: list[str] | None = None) -> None:
        with self._lock:
            found = [self._listeners.get(each, [])[:] for each in topics or list(self._listeners)]
        for listeners in found:
            for listener in listeners:
                if ring := listener():
                    with suppress(RuntimeError):  # The listener's event loop has closed.
                        ring()

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._listeners:
                    self._running = False
                    return
            began = time.monotonic()
            try:
                with closing(self._primary.connect(self._primary.find())) as connection:
                    self._relay(connection)
            except faults.CAUGHT as failure:
                if faults.is_temporary(failure):
                    self._primary.doubt()
                # Redis is away, or the ACL refuses to subscribe. Wake the listeners each second, so
                # that they poll.
                time.sleep(max(began + _RETRY_SECONDS - time.monotonic(), 0))
                self._ring()

    def _relay(self, connection: Connection) -> None:
        """Returns when nobody listens, or when the primary is another server."""
        address = self._primary.address
        timeout, ping_after = address.timeout, min(address.max_idle or _PING_SECONDS, _PING_SECONDS)
        faults.checked(*connection.ask([("SSUBSCRIBE", self._channel)], timeout))
        self._ring()
        heard_at = time.monotonic()
        while self._is_wanted() and self._primary.known() in (None, connection.node):
            message = connection.receive(_TICK_SECONDS)
            if message is None:
                if time.monotonic() < heard_at + ping_after:
                    continue
                # Tell a quiet server from a dead one.
                (message,) = connection.ask([("PING",)], timeout)
            heard_at = time.monotonic()
            match message:
                case [b"smessage", _, topics]:
                    self._ring(topics.decode(errors="replace").split("\n"))
                case [b"sunsubscribe", *_]:
                    raise ConnectionError("the slot has moved to another node")

    def _is_wanted(self) -> bool:
        return bool(self._listeners) or time.monotonic() < self._left_at + _LINGER_SECONDS
