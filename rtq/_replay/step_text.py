"""What a step's failed try has streamed no longer counts, since the next try streams it anew."""

from __future__ import annotations

from rtq._attempts import writes
from rtq._replay.activity import Flow
from rtq._replay.step_rules import Rule, TryEnd


class VoidFailedText(Rule):
    """It must come after `Retries`, which decides whether another try follows."""

    options = ("max_failures",)

    def prepare(self) -> Flow[None]:
        # Otherwise nothing has been emitted since the last stored step, and Redis knows that place.
        if self.journal.effects.emit_count or self.entry.outer:
            yield from self.journal.writer.write(writes.BeginStepText())

    def end_try(self, end: TryEnd) -> None:
        # With several branches, another step's text may lie among this one's, and must stay.
        if end.tries_again and not self.journal.is_concurrent:
            end.terms["voids_text"] = 1
