"""What the person who starts the server lets an assistant do."""

from __future__ import annotations

from dataclasses import dataclass

GRANTS = ("retry", "approve", "commands", "schedules", "pause")


@dataclass(frozen=True)
class Policy:
    grants: frozenset[str] = frozenset()
    max_budget: str | None = None
    """The most that each run which the assistant submits may spend."""
    read_only: bool = False
