"""The --url and --namespace of the running command, for the commands that it suggests."""

from __future__ import annotations

import click

from rtq._wording.target import Target

_KEY = "rtq.target"


def remember(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    """The callback of both flags. Either may also come before the command's name."""
    name = str(param.name)
    if value is None:
        value = ctx.find_root().params.get(name)
    ctx.meta.setdefault(_KEY, {})[name] = value
    return value


def current() -> Target:
    ctx = click.get_current_context(silent=True)
    return Target(**ctx.meta.get(_KEY, {})) if ctx else Target()
