"""The settings of `rtq worker`, from its flags."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    app: str | None
    url: str | None
    """Set only to override the app's own; likewise `namespace`."""
    namespace: str | None
    build: str | None = None
    queues: tuple[str, ...] = ()
    concurrency: int
    heartbeat_ttl: float
    grace: float
    max_tasks: int | None = None
    max_memory: int | None = None
    burst: bool = False
    reload: bool = False
    is_check: bool = False
    """The runners are for `rtq check`."""
    allow_commands: bool = False
    metrics: tuple[str, int] | None = None
    log_level: str
    log_format: str
