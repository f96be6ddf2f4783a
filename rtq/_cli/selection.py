"""The flags that choose tasks by filter."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from rtq._cli import params
from rtq._models.tasks import State
from rtq._operator.tasks import sequences
from rtq._operator.tasks.holds import check_cause
from rtq._operator.tasks.selection import Selection


def selecting(function: Callable[..., object]) -> Callable[..., object]:
    """Take the filter's flags, and pass them as `selection`."""

    @functools.wraps(function)
    def command(*args: object, **options: Any) -> object:
        options["held"] = options.pop("cause") or options["held"]
        selection = Selection(
            **{name: options.pop(name) for name in Selection.__dataclass_fields__}
        )
        return function(*args, selection=selection, **options)

    return params.together(
        click.option(
            "-s",
            "--state",
            "states",
            type=params.STATE,
            metavar="STATE",
            multiple=True,
            help=f"Tasks in this state; repeatable. One of {', '.join(State)}.",
        ),
        click.option("-q", "--queue", type=params.NAME, help="Tasks in this queue."),
        click.option("--name", type=params.NAME, help="Tasks of this handler."),
        click.option(
            "--error",
            metavar="TEXT",
            help="Tasks that failed, or are being retried, with this in their error or reason.",
        ),
        click.option(
            "--retrying", is_flag=True, help="Unfinished tasks whose last attempt failed."
        ),
        click.option(
            "--unapproved",
            is_flag=True,
            help="Tasks that wait only for approval, or ask a question.",
        ),
        click.option("--held", is_flag=True, help="Tasks that are held until their code is fixed."),
        click.option(
            "--cause",
            type=params.Checked("id", check_cause),
            help="Tasks that are held for this cause. `rtq list --held` gives its id.",
        ),
        click.option("--tenant", type=params.NAME, help="Tasks of this tenant."),
        click.option(
            "--sequence",
            type=params.Checked("key", sequences.check_key),
            help="Tasks of the sequence with this key.",
        ),
        params.run,
    )(command)
