"""Plays an attempt that prints and emits, with a write for each call."""

from rtq._attempts import writes
from rtq._codec import values
from rtq._store import work
from rtq._store.streams import Follower


class Speaker:
    def __init__(self, rig, claim):
        self._rig, self._claim = rig, claim
        self._printed = self._emitted = 0

    def say(self, items, batch=128):
        """Bytes are printed, and anything else is emitted."""
        updates = [*map(self._update, items)]
        for start in range(0, len(updates), batch):
            self._rig.run(work.update(updates[start : start + batch]))

    def _update(self, item):
        if isinstance(item, bytes):
            self._printed += len(item)
            return work.Update(self._claim, writes.AppendPrint(item, self._printed))
        self._emitted += 1
        return work.Update(self._claim, writes.Emit(values.pack(item), total=self._emitted))


def stored_entries(rig, task, after=None):
    """Without waiting for the task to end."""
    follower, entries = Follower(task.id, after), []
    while found := rig.run(follower.read()):
        entries += found
    return entries


def said(entries):
    """As `Speaker.say` takes them."""
    kept = (each for each in entries if each.kind in ("emit", "output"))
    return [each.value.encode() if each.kind == "output" else each.value for each in kept]
