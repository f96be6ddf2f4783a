"""What a command's program can ask of its attempt: one JSON object a line, on $RTQ_SOCKET."""

from __future__ import annotations

import json
import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from rtq._api.context import Context
from rtq._attempts.endings import Defer, Fatal, Outage
from rtq._codec import values
from rtq._codec.json_input import read_json
from rtq._core.errors import InvalidInput
from rtq._core.text import quote, suggest

_MAX_LINE = 2 * values.MAX_BYTES  # JSON takes more room than the stored form.


class Interface(ExitStack):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self.result: Any = None
        self.ending: Exception | None = None
        """How the program has asked for its attempt to end, whatever its exit status."""

    def serve(self, client: socket.socket) -> Callable[[], bool]:
        """A function to call whenever the client has sent more. It returns False when that ends."""
        self.enter_context(client).settimeout(5)
        unread = bytearray()

        def on_readable() -> bool:
            try:
                data = client.recv(64 * 1024)
                unread.extend(data or b"\n")
                *lines, unread[:] = unread.split(b"\n")
                for line in filter(bytearray.strip, lines):
                    client.sendall(json.dumps(self._answer(line)).encode() + b"\n")
                if data and len(unread) <= _MAX_LINE:
                    return True
            except OSError:
                pass
            client.close()
            return False

        return on_readable

    def _answer(self, line: bytearray) -> dict[str, object]:
        try:
            request = read_json("the request", line)
            if not (isinstance(request, dict) and len(request) == 1):
                raise InvalidInput('a request is an object with one key, such as {"spend": 0.25}')
            return {"ok": True, **(self._perform(*request.popitem()) or {})}
        except (ValueError, TypeError, RecursionError) as error:
            return {"ok": False, "error": str(error)}

    def _perform(self, action: str, value: Any) -> dict[str, object] | None:
        context = self._context
        actions: dict[str, Callable[[Any], dict[str, object] | None]] = {
            "checkpoint": context.checkpoint,
            "progress": context.progress,
            "emit": context.emit,
            "spend": context.spend,
            "healthy": context.healthy,
            "result": self._set_result,
            "then": self._then,
            "outage": lambda value: self._outage(**value),
            "defer": lambda value: self._end(Defer(**value)),
            "fatal": lambda value: self._end(Fatal(str(value))),
        }
        if action not in actions:
            raise InvalidInput(f"unknown request {quote(action)}{suggest(action, actions)}")
        return actions[action](value)

    def _set_result(self, value: Any) -> None:
        values.encode("result", value)
        self.result = value

    def _then(self, entry: Any) -> dict[str, object]:
        from rtq._plans.entries import call_of

        return {"id": self._context.then(call_of(entry)).id}

    def _outage(self, resource: str, retry_after: Any = None, now: object = False) -> None:
        if now:
            self._context.outage(resource, retry_after)
        else:
            self._end(Outage(resource, retry_after))

    def _end(self, ending: Exception) -> None:
        self.ending = ending
