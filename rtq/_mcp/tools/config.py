"""What is in force: config."""

from __future__ import annotations

from pydantic import BaseModel

from rtq._mcp.tool import Request, tool
from rtq._operator.fleet import config as stored

_APPS_SHOWN, _SETTINGS_SHOWN = 50, 100


class InForce(BaseModel):
    of: str
    option: str
    value: str
    declared_by: str


class Declared(BaseModel):
    workers_by_app: dict[str, int]
    in_force: list[InForce]
    not_shown: int | None = None


@tool("reads")
async def config(request: Request, resource: str | None = None) -> Declared:
    """The retention and the resources' limits in force, and which app declared each. The lowest
    limit and the longest retention hold, even those of an app with no worker. `resource` keeps
    only names that hold this text."""
    found = await request.run(stored.read())
    settings = [each for each in found.resources if (resource or "") in (each.resource or "")]
    settings = settings if resource else found.retention + settings
    return Declared(
        workers_by_app={app.name: app.workers for app in found.apps[:_APPS_SHOWN]},
        in_force=[
            InForce(of=it.subject, option=it.option, value=it.value, declared_by=it.sources)
            for it in settings[:_SETTINGS_SHOWN]
        ],
        not_shown=len(settings[_SETTINGS_SHOWN:]) or None,
    )
