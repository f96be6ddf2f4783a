"""What has been spent."""

from __future__ import annotations

from decimal import Decimal

from rtq._store import usage as stored

KEPT_DAYS = 400  # As in lua/storage/usage.lua.

dimensions = stored.dimensions
read = stored.read
total = stored.total


def amount_text(amount: Decimal, places: int) -> str:
    return f"{amount:,.{places}f}"


def places_for(amounts: list[Decimal]) -> int:
    """How many decimal places show all the amounts exactly, so that a column of them lines up."""
    return max((len(f"{each:f}".partition(".")[2]) for each in amounts), default=0)
