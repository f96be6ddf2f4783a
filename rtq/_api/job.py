"""What an attempt starts from: a `Job` from the worker, and a `Host` from the runner."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from rtq._api.registry import Registry
from rtq._attempts.messages import Channel
from rtq._attempts.reports import Report
from rtq._codec.vault import Vault
from rtq._replay.cache import JournalCache
from rtq._replay.journal import Journal
from rtq._store.attempt_context import AttemptContext


class AppView(Protocol):
    """The part of a `Client` that an attempt uses."""

    namespace: str
    registry: Registry
    vault: Vault


class Host(NamedTuple):
    """What an attempt needs of whatever runs it."""

    channel: Channel
    app: AppView
    classify: Callable[[BaseException, bytes], Report]
    """Given an exception and the attempt's lane, says how the attempt would end."""
    build: str
    journals: JournalCache
    in_sandbox: bool = False
    is_checking: bool = False
    """The sandbox or `rtq check` is only trying a replay, so nothing may take effect."""
    journal: Callable[..., Journal] = Journal


class Job(NamedTuple):
    """An attempt, as the worker hands it to a runner."""

    job_id: int
    id: str
    lane: bytes
    payload: bytes
    attempt: int
    failures: int
    context: AttemptContext | None
    details: dict[str, str] | None = None
