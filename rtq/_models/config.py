"""What apps have declared, and which of it is in force."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

EARLIER = "rtq.earlier"
"""The app name shown for workers of releases before 2.0, which do not name their app."""


@dataclass(frozen=True, kw_only=True)
class AppInfo:
    name: str
    workers: int
    builds: list[str]
    idle_since: datetime | None
    """When its last worker stopped. Its limits and retention still apply."""
    handlers: list[str]
    schedules: list[str]


@dataclass(frozen=True, kw_only=True)
class Stated:
    app: str
    value: str
    is_default: bool = False
    """The app states no value, and so expects the default."""


@dataclass(frozen=True, kw_only=True)
class Override:
    """Who last changed a resource's limits at run time, and when."""

    by: str | None
    at: datetime


@dataclass(frozen=True, kw_only=True)
class Setting:
    resource: str | None
    """A resource's name or pattern, or None for retention."""
    option: str
    value: str
    """What is in force."""
    declared: list[Stated]
    override: Override | None = None
    """Set if the value replaces what is declared."""

    @property
    def subject(self) -> str:
        return "retention" if self.resource is None else f"resource {self.resource}"

    @property
    def sources(self) -> str:
        """Who declares what, in words."""
        words = []
        for each in self.declared:
            value = "the default" if each.is_default else each.value
            is_plain = each.value == self.value and not each.is_default
            words.append(each.app if is_plain else f"{each.app} ({value})")
        declared = ", ".join(words)
        if not self.override:
            return declared or "no app"
        origin = f"set by {self.override.by or 'someone'} on {self.override.at:%Y-%m-%d}"
        return f"{origin}, overriding {declared}" if declared else origin


@dataclass(frozen=True, kw_only=True)
class Config:
    apps: list[AppInfo]
    retention: list[Setting]
    resources: list[Setting]
