"""What has been spent."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from rtq._mcp.tool import Request, tool
from rtq._operator.fleet import usage as stored

_ROWS_SHOWN = 60


class Spending(BaseModel):
    day: str | None = None
    tenant: str | None = None
    handler: str | None = None
    resource: str | None = None
    spent: str


class Usage(BaseModel):
    total: str
    rows: list[Spending] = Field(description=f"The {_ROWS_SHOWN} largest.")
    not_shown: int | None = None


@tool("reads")
async def usage(
    request: Request,
    by: tuple[Literal["day", "tenant", "handler", "resource"], ...] = ("day",),
    since: Annotated[str | None, Field(description="The first day, as YYYY-MM-DD in UTC.")] = None,
    until: Annotated[str | None, Field(description="The day after the last.")] = None,
    tenant: str | None = None,
    resource: str | None = None,
) -> Usage:
    """Add up what tasks spent in the last 400 days. Each spend is in exactly one row."""
    rows = await request.run(stored.read(since, until, by, tenant, resource))
    largest = set(sorted(rows, key=lambda row: row.spent)[-_ROWS_SHOWN:])
    shown = [
        Spending(
            day=row.day.isoformat() if row.day else None,
            tenant=row.tenant,
            handler=row.handler,
            resource=row.resource,
            spent=f"{row.spent:f}",
        )
        for row in rows
        if row in largest
    ]
    total = stored.total(row.spent for row in rows)
    return Usage(total=f"{total:f}", rows=shown, not_shown=len(rows) - len(shown) or None)
