"""`rtq migrate`."""

from __future__ import annotations

import click

from rtq._cli import output, params
from rtq._connections import migration
from rtq._connections.link import Link

_PHASES = {
    "lanes": "Indexing ready tasks",
    "breakers": "Indexing breakers",
    "backlog": "Finishing fan-outs",
}


@click.command()
@params.reporting
def migrate(link: Link, as_json: bool) -> None:
    """Convert what an earlier release stored to this release's format.

    A worker or the first write does the same, without showing progress. It is safe to interrupt,
    and to run twice at once. Stop the earlier release's workers first.
    """
    with output.progress_bar() as bar:
        rows = {phase: bar.add_task(words, visible=False) for phase, words in _PHASES.items()}

        def show(step: migration.Progress) -> None:
            bar.update(rows[step.phase], completed=step.done, total=step.total, visible=True)

        migrated = link.run(migration.migrate(show))
    done = f"Migrated {link.namespace} to format {migration.FORMAT}."
    words = done if migrated else f"{link.namespace} needs no migration."
    output.report(as_json, {"format": migration.FORMAT, "migrated": migrated}, words)
