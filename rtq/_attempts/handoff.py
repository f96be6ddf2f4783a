"""What an attempt inherits from the attempts before it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rtq._codec.values import to_json
from rtq._core.text import clip, plural
from rtq._models.tasks import Attempt, Outcome, TaskInfo

# These limits keep the briefing under 4,000 characters.
_ATTEMPTS_SHOWN, _ERROR_CHARS = 5, 200
_NOTES_SHOWN, _NOTE_CHARS = 3, 400
_CHECKPOINT_CHARS = 1200
_LEFT_OUT = (Outcome.SUSPENDED, Outcome.HELD)


@dataclass(frozen=True, kw_only=True)
class Handoff:
    """The last checkpoint, how earlier attempts ended, and people's notes, oldest first.

    Attempts that ended at a wait, or were held, are left out. `str(handoff)` is a briefing of under
    4,000 characters. With nothing to hand over, the briefing is empty and the handoff is false.
    """

    checkpoint: Any = None
    attempts: list[Attempt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.attempts or self.notes) or self.checkpoint is not None

    def __str__(self) -> str:
        parts = []
        if self.attempts:
            parts.append(
                f"This task has had {plural(self.attempts[-1].number, 'earlier attempt')}."
            )
            for attempt in self.attempts[-_ATTEMPTS_SHOWN:]:
                error = clip(" ".join((attempt.error or "").split()), _ERROR_CHARS)
                parts.append(f"- Attempt {attempt.number} ended as {attempt.outcome}: {error}")
        if self.checkpoint is not None:
            saved = to_json(self.checkpoint, ascii_only=False)
            parts.append(f"Resume from this checkpoint: {clip(saved, _CHECKPOINT_CHARS)}")
        if self.notes:
            parts.append("Notes from people, newest last:")
            parts += [f"- {clip(note, _NOTE_CHARS)}" for note in self.notes[-_NOTES_SHOWN:]]
        return "\n".join(parts)


def handoff_of(info: TaskInfo) -> Handoff:
    return Handoff(
        checkpoint=info.checkpoint,
        attempts=[a for a in info.attempts if a.ended_at and a.outcome not in _LEFT_OUT],
        notes=[action.note for action in info.actions if action.note],
    )
