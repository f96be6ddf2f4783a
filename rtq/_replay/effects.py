"""Outside a step, a spend, send, enqueue, emit or print before a wait takes effect once.

An attempt counts these effects, and stores the counts when it reaches a wait. The next attempt
skips that many, until it is past that wait. Concurrent branches make their effects in any order, so
for them it skips only those whose values it recognises.
"""

from __future__ import annotations

import zlib
from collections import Counter
from typing import Any

from rtq._codec import framing
from rtq._wording.logs import log

_MAX_DIGESTS = 10_000
_OTHER_VALUE = (
    "skipping the %s, which an earlier attempt made with another value; if it is a new one, give "
    "each its own id or key, or read what the loop runs over in a step"
)


class Effects:
    def __init__(self, stored: bytes | None, rewound_after: int) -> None:
        earlier = framing.unpack(stored) if stored else {}
        self._stored_by: int = earlier.get("attempt", 0)
        self._earlier_counts: Counter[str] = Counter(earlier.get("counts", ()))
        # After `retry --from-step`, the effects that follow that step must happen again.
        self._is_rewound = rewound_after >= self._stored_by
        self._earlier_digests = Counter[int](() if self._is_rewound else earlier.get("digests", ()))
        self._was_concurrent = bool(earlier.get("digests"))
        self._earlier_messages: dict[str, list[list[Any]]] = earlier.get("messages", {})
        self._lacks_messages = bool(earlier) and "messages" not in earlier
        """Release 1.1 counted all sends as one, and did not count enqueues."""
        self._counts: Counter[str] = Counter()
        self._digests: Counter[int] = Counter()
        self._messages: dict[str, list[list[Any]]] = {}
        """The sends and enqueues by target: the digest of each one's value, and its receipt."""
        self._is_past = False
        """The handler has passed the wait at which the earlier counts were stored."""
        self.own_emits = 0
        """How many values the handler has emitted outside steps and concurrent branches."""
        self.emits_before_steps: int | None = None
        """How many of those came before a stored step. They are skipped even after a failure, so
        that a conversation shows them once. Outside a sequence it is None, and they repeat."""
        self.has_news = False
        """A spend, a send or an enqueue has been made since the counts were last stored."""

    def pass_step(self, attempt: int) -> None:
        """The handler has gone past a step or wait that ended in this attempt of the task."""
        self._is_past |= attempt > self._stored_by

    def is_new(self, kind: str, value: bytes, *, in_branch: bool) -> bool:
        """Count an effect, and say whether it is yet to be made."""
        digest = zlib.crc32(value, zlib.crc32(kind.encode()))
        self._counts[kind] += 1
        is_own_emit = kind == "emit" and not in_branch
        self.own_emits += is_own_emit
        if len(self._digests) < _MAX_DIGESTS:
            self._digests[digest] += 1
        is_known = self._earlier_digests.get(digest, 0) >= self._digests.get(digest, 1)
        if self._earlier_counts.get(kind, 0) > 0 and (is_known or not self._is_doubtful(in_branch)):
            self._earlier_counts[kind] -= 1
            return False
        if is_own_emit and self.own_emits <= (self.emits_before_steps or 0):
            return False
        self.has_news |= kind == "spend"
        return True

    def recall(self, target: str, value: bytes, receipt: str, *, in_branch: bool) -> str | None:
        """If an earlier attempt made this send or enqueue, return its receipt: the task's id.

        Release 1.1 counted sends but kept no receipts. For those, this returns the given `receipt`.
        """
        digest, earlier = zlib.crc32(value), self._earlier_messages.get(target, [])
        is_sure = not self._is_doubtful(in_branch)
        is_old = not self._is_past
        if target.startswith("send "):  # Release 1.1 keeps one count for all sends.
            is_old = not self.is_new("send", value, in_branch=in_branch)
        may_know = is_sure or (self._was_concurrent and not self._is_rewound)
        found = next((each for each in earlier if may_know and each[0] == digest), None)
        if not found and earlier and is_sure:
            found = earlier[0]
            log.warning(_OTHER_VALUE, target)
        if found:
            earlier.remove(found)
            receipt = found[1]
        elif not (self._lacks_messages and is_old):
            return None
        self._messages.setdefault(target, []).append([digest, receipt])
        return receipt

    def may_recall(self, target: str) -> bool:
        """Is `recall` likely to find a send or an enqueue? Unlike that, this counts nothing."""
        is_known = self._lacks_messages or bool(self._earlier_messages.get(target))
        return is_known and not self._is_past

    def note(self, target: str, value: bytes, receipt: str) -> None:
        """A send or an enqueue has been made."""
        self._messages.setdefault(target, []).append([zlib.crc32(value), receipt])
        self.has_news = True

    def to_store(self, attempt: int, *, is_concurrent: bool) -> bytes:
        self.has_news = False
        counts, digests, messages = self._counts, Counter[int](), self._messages
        # Keep the earlier counts too, if this attempt may not have repeated all those effects.
        if is_concurrent or not self._is_past:
            counts = counts + self._earlier_counts
            messages = {
                target: [*messages.get(target, ()), *self._earlier_messages.get(target, ())]
                for target in (*messages, *self._earlier_messages)
            }
        if is_concurrent:  # The digest 0 tells the next attempt that there were branches.
            digests = self._digests | self._earlier_digests | Counter([0])
        listed = list(digests.elements())[:_MAX_DIGESTS]
        stored = {"attempt": attempt, "counts": dict(counts), "digests": listed}
        is_partial = self._lacks_messages and not self._is_past
        return framing.pack(stored if is_partial else stored | {"messages": messages})

    def _is_doubtful(self, in_branch: bool) -> bool:
        return self._is_past or (in_branch and self._was_concurrent)
