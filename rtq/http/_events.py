"""A stream, as server-sent events."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from fastapi import Request, Response
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from starlette.types import Receive, Scope, Send

from rtq._codec.envelopes import HIDDEN, Unread
from rtq._codec.vault import Vault
from rtq._connections.ops import Op
from rtq._core.errors import Error, Misconfigured, Unavailable
from rtq._models.sequences import SequenceEntry
from rtq._models.tasks import StreamEntry
from rtq._operator.tasks.feeds import SequenceFeed, TaskFeed, await_entries
from rtq.http._caller import Caller
from rtq.http._json import exact_json
from rtq.http._open_requests import keep_open

Entries: TypeAlias = Sequence[StreamEntry | SequenceEntry]

EVENT_STREAM = "text/event-stream"
# Proxies close a connection that is silent for a minute.
KEEPALIVE_SECONDS = 15.0
_RECONNECT_SOON = format_sse_event(retry=1000)
_QUICK_ENTRIES, _QUICK_CHARS = 50, 1000


def _is_quick(entries: Entries) -> bool:
    """Are these few and short, as a model's tokens are? Others are encoded on a thread."""
    return len(entries) <= _QUICK_ENTRIES and all(
        isinstance(each.value, int)
        or (isinstance(each.value, str) and not each.value[_QUICK_CHARS:])
        for each in entries
    )


def _require_readable(entries: Entries, vault: Vault) -> None:
    """A client would show the stand-in for a value as if it had been emitted, and never get the
    value. A value that is lost for good does keep its stand-in."""
    for value in (each.value for each in entries if isinstance(each.value, Unread)):
        if value is HIDDEN or not vault.blobs:
            raise Misconfigured(
                f"a stream has a value that cannot be read ({value}); give the API the workers' "
                "$RTQ_ENCRYPTION_KEYS and $RTQ_BLOBS"
            )


class EventStream(Response):
    """It reads the next entries only once the client has taken the last. So a slow client costs one
    page of memory, and delays no other."""

    media_type = EVENT_STREAM

    def __init__(
        self, caller: Caller, feed: TaskFeed | SequenceFeed, admit: Callable[[], Awaitable[object]]
    ) -> None:
        self._caller, self._feed, self._admit = caller, feed, admit
        self._first = b""
        self._admitted_source: int | None = None
        self.status_code, self.background = 200, None
        self.init_headers({"X-Accel-Buffering": "no"})  # Otherwise nginx holds entries back.

    async def opened(self, request: Request) -> Response:
        """The response. This makes the first read, while an error can still have its status."""
        try:
            await self._admit()
            self._first = await self._events(self._feed.read())
        except Unavailable:
            # After any status but 200, a browser's EventSource never tries again.
            if EVENT_STREAM not in request.headers.get("accept", ""):
                raise
            return Response(_RECONNECT_SOON, media_type=EVENT_STREAM)
        # The client has had the `end` entry, and 204 tells it to stop reconnecting.
        return Response(status_code=204) if self._feed.done and not self._first else self

    async def _events(self, reading: Op[Entries]) -> bytes:
        if not (entries := await self._caller.run(reading)):
            return b""
        _require_readable(entries, self._caller.service.client.vault)
        # A later subject may have taken the id. Only entries from a new source can be its.
        if (source := self._feed.source) is None or source != self._admitted_source:
            await self._admit()
            self._admitted_source = source
        if _is_quick(entries):
            return self._encode(entries)
        return await asyncio.to_thread(self._encode, entries)

    def _encode(self, entries: Entries) -> bytes:
        caller = self._caller
        return b"".join(
            format_sse_event(
                data_str=exact_json(replace(entry, value=caller.shown(entry.value))),
                id=str(entry.cursor),
            )
            for entry in entries
            if not (caller.permit and entry.kind == "output")
        )

    async def _relay(self, send: Send) -> None:
        events, self._first = _RECONNECT_SOON + self._first, b""
        # The client then connects again, and gets a status that says what has happened.
        with suppress(Error, OSError):
            while True:
                await send({"type": "http.response.body", "body": events, "more_body": True})
                if self._feed.done:
                    return
                events = await self._events(self._next_entries()) or KEEPALIVE_COMMENT

    def _next_entries(self) -> Op[Entries]:
        if self._caller.service.link.has_other_clients:
            return await_entries(self._feed, KEEPALIVE_SECONDS)
        return self._feed.next_entries(KEEPALIVE_SECONDS)  # A sandbox refuses to subscribe.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await keep_open(self._relay(send), receive, self._caller.seconds_left)
        with suppress(OSError):  # Some servers raise it if the client has left.
            await send({"type": "http.response.body"})
