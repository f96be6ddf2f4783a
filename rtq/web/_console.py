"""What all of a console's visitors share."""

from __future__ import annotations

import math
import threading
import time
from functools import cached_property
from typing import NamedTuple

from rtq._api.app import App
from rtq._connections.link import Link
from rtq._operator.fleet import attention, throughput
from rtq._operator.fleet.attention import Attention
from rtq._operator.fleet.throughput import QueueRates
from rtq._operator.tasks import failures

# A page should say that Redis is away rather than wait for it, as the script will ask again.
_TIMEOUT_SECONDS, _PATIENCE_SECONDS = 2.0, 0.3
_SHARED_SECONDS = 2.0


class Overview(NamedTuple):
    attention: Attention
    flows: dict[str, QueueRates]


class Console:
    def __init__(self, app: App, *, read_only: bool) -> None:
        self.read_only = read_only
        self._client = app._client
        self._lock = threading.Lock()  # Pages run on threads.
        self._tallies = failures.Tally("failed"), failures.Tally("retrying")
        self._samples = throughput.Samples()
        self._overview: Overview | None = None
        self._read_at = -math.inf

    @property
    def namespace(self) -> str:
        return self._client.namespace

    @cached_property
    def link(self) -> Link:
        """The console's own link, so that the host app's calls never wait behind a page's."""
        link = self._client.link.dedicated(_TIMEOUT_SECONDS)
        link.patience = _PATIENCE_SECONDS
        return link

    def overview(self, *, may_share: bool) -> Overview:
        """Open pages share one reading, so that many cost Redis about as much as one."""
        with self._lock:
            is_recent = time.monotonic() - self._read_at < _SHARED_SECONDS
            if not (self._overview and is_recent and may_share):
                began, found = time.monotonic(), self.link.run(attention.read(*self._tallies))
                self._samples.add(found.fleet)
                self._overview, self._read_at = Overview(found, self._samples.flows()), began
            return self._overview

    def note_change(self) -> None:
        """Drop the shared overview, so that a person who has just acted sees the effect."""
        with self._lock:
            self._read_at = -math.inf
