"""What a step emits counts only if the step completes, since it otherwise runs again.

A stream can void only all that follows a cursor, and the text of concurrent or nested steps is
mixed. So this remembers whose each value is, and has the rest emitted anew when a step's text is
voided. lua/storage/open_text.lua is its counterpart.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rtq._attempts import writes
from rtq._attempts.messages import Ask, Message

# One script moves all the copies, so these bound its work. Past them, open text is kept too.
_MAX_BYTES, _MAX_COPIES = 1024 * 1024, 256


@dataclass(slots=True)
class _Value:
    encoded: bytes
    steps: Sequence[str]
    """The row keys of the steps that emitted it, outermost first. Empty once it is not open."""
    is_copied: bool = False


class StepText:
    def __init__(self, ask: Ask, tell: Callable[[Message], None]) -> None:
        self._ask, self._tell = ask, tell
        self._lock = threading.RLock()
        self._values: list[_Value] = []
        """All that has been emitted from the first open value on, until that passes the bound."""
        self._emitters: set[str | None] = set()
        """The innermost steps that have emitted in that time. None stands for the handler."""
        self._bytes = self._copies = 0

    def emit(self, encoded: bytes, steps: Sequence[str]) -> None:
        """`steps` are the running steps that the caller is inside, outermost first."""
        with self._lock:
            if steps and not self._emitters:
                self._ask(writes.BeginOpenText())
            if steps or self._emitters:
                self._emitters.add(steps[-1] if steps else None)
                self._bytes += len(encoded)
                if self._bytes <= _MAX_BYTES:
                    self._values.append(_Value(encoded, steps))
            self._tell(writes.Emit(encoded))

    def keep(self, step: str | None) -> None:
        """No replay will emit this step's text again, or that of the handler so far.

        Call this just before the write that makes it so, such as the step's result.
        """
        with self._lock:
            self.close(step)
            if not self._emitters:
                return
            is_full = self._bytes > _MAX_BYTES or self._copies >= _MAX_COPIES
            if is_full or not any(each.steps for each in self._values):
                self._ask(writes.EndOpenText())
                self._values, self._emitters, self._bytes, self._copies = [], set(), 0, 0
            elif new := [each for each in self._values if not (each.steps or each.is_copied)]:
                self._ask(writes.CopyText(b"".join(each.encoded for each in new), len(new)))
                self._copies += 1
                for each in new:
                    each.is_copied = True

    def close(self, step: str | None) -> None:
        """From now on, treat this step's text as the handler's own."""
        with self._lock:
            for each in self._values:
                if step in each.steps:
                    each.steps = ()

    def void(self, step: str) -> None:
        """The step is to be tried again. The steps that completed inside it will not run again."""
        with self._lock:
            others = [each for each in self._values if step not in each.steps]
            is_complete = self._bytes <= _MAX_BYTES or self._emitters == {step}
            if is_complete and (step in self._emitters or len(others) < len(self._values)):
                self._ask(writes.VoidOpenText())
                self._values = others
                self._bytes = sum(len(each.encoded) for each in others)
                for each in others:
                    self._tell(writes.Emit(each.encoded))
