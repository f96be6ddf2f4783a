"""`rtq export`."""

from __future__ import annotations

import os
from functools import partial

import click

from rtq._cli import params
from rtq._connections.link import Link
from rtq._core.errors import InvalidInput
from rtq._operator import export as exporting


@click.command()
@click.argument("id", type=params.NAME)
@click.option("-o", "--output", metavar="FILE", help="Write there. [default: standard output]")
@click.option("--with-secrets", is_flag=True, help="Do not mask passwords, tokens and the like.")
@params.connected
def export(link: Link, id: str, output: str | None, with_secrets: bool) -> None:
    """Write a run as JSON, to debug it on another machine.

    ID is a run's, or that of any task in it. In a test or a script, `sandbox.load(FILE)` gives that
    task, ready to retry. Encrypted values and blobs are written in the clear.
    """
    data = link.run(exporting.export(id, with_secrets=with_secrets))
    if output in (None, "-"):
        click.echo(data, nl=False)
        return
    try:
        with open(str(output), "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)
    except OSError as error:
        raise InvalidInput(f"cannot write {output}: {error.strerror}") from None
