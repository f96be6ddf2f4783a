"""Telling integrations of attempts that were ended from outside."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rtq._api.hooks import Hooks, KilledAttempt, name_of
from rtq._wording.logs import log


def calling_hooks(hooks: Hooks) -> Callable[[list[list[Any]]], None]:
    def call(attempts: list[list[Any]]) -> None:
        for attempt in map(KilledAttempt._make, attempts):
            for hook in hooks.on_killed:
                try:
                    hook(attempt)
                except Exception:
                    log.exception("%s could not report task %s", name_of(hook), attempt.id)

    return call
