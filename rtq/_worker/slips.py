"""Warnings about names that are legal, but probably not what was meant."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from rtq._connections.ops import parse_lane, split_row
from rtq._core.text import suggest
from rtq._declarations.manifest import Manifest
from rtq._declarations.resources import covering
from rtq._declarations.slips import likely_meant
from rtq._wording.logs import log

# Each customer may have a resource, so only this many recent names are remembered.
_REMEMBERED = 4096


def warn_at_start(queues: Iterable[str], manifest: Manifest) -> None:
    for queue in set(queues).difference(manifest.queues):
        if hint := "; repeat --queue" if "," in queue else suggest(queue, manifest.queues):
            log.warning("no handler names the queue %r%s", queue, hint)
    capped = {name for name, lines in manifest.resources.items() if "_millionths " in lines}
    for name in sorted(manifest.resources.keys() - capped):
        if pattern := covering(capped, name):
            log.warning(
                "the budget of %r does not apply to %r, whose own declaration has none",
                pattern,
                name,
            )


class NeedsCheck:
    """Warns once of each undeclared need that is one keystroke from a declared resource."""

    def __init__(self, manifest: Manifest) -> None:
        self._declared = manifest.resources.keys()
        self._check = lru_cache(_REMEMBERED)(self._check_name)
        self.of_lane = lru_cache(_REMEMBERED)(self._check_lane)

    def of_step(self, terms: str) -> None:
        fields, _ = split_row(f"{terms}\n\n".encode())
        for name in fields.get("needs", "").split():
            self._check(name)

    def _check_lane(self, lane: bytes) -> None:
        for name in parse_lane(lane.decode())[3]:
            self._check(name)

    def _check_name(self, name: str) -> None:
        if meant := likely_meant(name, self._declared):
            log.warning(
                "a task needs %r, which this app does not declare; did you mean %r? "
                "The task runs outside that resource's limits",
                name,
                meant,
            )
