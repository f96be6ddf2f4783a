"""What has been spent."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

DIMENSIONS = ("day", "tenant", "handler", "resource")


@dataclass(frozen=True, kw_only=True)
class UsageRow:
    """Each spend is in exactly one row. A field by which the rows are not grouped is None."""

    day: date | None = None
    """In UTC."""
    tenant: str | None = None
    """Also None for tasks that have no tenant."""
    handler: str | None = None
    resource: str | None = None
    """What the spend was charged to. Several names have spaces between them: "llm tenant:acme"."""
    spent: Decimal
