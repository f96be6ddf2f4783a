"""Telling an attempt that the turn of one of its waiting steps may have come.

A runner asks only once a step has had to wait. The first request is answered at once, because the
hint may have come before the worker listened for it.
"""

from __future__ import annotations

import asyncio
from contextlib import ExitStack

from rtq._connections.link import Link
from rtq._worker.attempt import ClaimedAttempt


class _Listener:
    def __init__(self, link: Link, attempt: ClaimedAttempt) -> None:
        self._attempt = attempt
        self._request, self._has_news = 0, True
        self._listening, loop = ExitStack(), asyncio.get_running_loop()
        audience, topic = f"worker:{attempt.claim.token.partition(' ')[0]}", f"turn {attempt.id}"
        self._listening.enter_context(
            link.listen(audience, topic, lambda: loop.call_soon_threadsafe(self._tell))
        )

    def ask(self, request: int) -> None:
        self._request = request
        if self._has_news:
            self._tell()

    def close(self) -> None:
        self._listening.close()
        self._answer(None)

    def _tell(self) -> None:
        self._has_news = not self._request
        self._answer(True)

    def _answer(self, value: object) -> None:
        request, self._request = self._request, 0
        self._attempt.answer(request, value)


class Turns:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._listeners: dict[ClaimedAttempt, _Listener] = {}

    def ask(self, attempt: ClaimedAttempt, request: int) -> None:
        if attempt.report:
            attempt.answer(request, None)
            return
        if attempt not in self._listeners:
            self._listeners[attempt] = _Listener(self._link, attempt)
        self._listeners[attempt].ask(request)

    def forget(self, attempt: ClaimedAttempt) -> None:
        if listener := self._listeners.pop(attempt, None):
            listener.close()
