"""A step's `max_failures` and `backoff`. lua/transitions/step_retries.lua stores the count."""

from __future__ import annotations

import random

from rtq._calls.option_kinds import Checked
from rtq._calls.options import OPTIONS
from rtq._replay.entries import Entry
from rtq._replay.failures import related
from rtq._replay.journal import Journal
from rtq._replay.step_rules import Rule, TryEnd
from rtq._replay.step_start import IN_PLACE_SECONDS

_DEFAULT_BACKOFF_MS = 1000
_MAX_BACKOFF_MS: int = OPTIONS["max_backoff"].stored_default
_IN_PLACE_MS = round(IN_PLACE_SECONDS * 1000)


class Retries(Rule):
    options = ("max_failures",)

    def __init__(self, journal: Journal, entry: Entry, settings: Checked) -> None:
        super().__init__(journal, entry, settings)
        self._failures = 0

    def start_terms(self) -> dict[str, object]:
        if not self._failures and (row := self.entry.row):
            self._failures = int(row.fields.get("failures", 0))
        return {"has_failed": 1} if self._failures else {}

    def end_try(self, end: TryEnd) -> None:
        most = self.settings["max_failures"]
        if end.report and end.report.outcome == "error":
            self._failures += 1
            end.tries_again = self._failures < most and self._may_try_again(end)
            end.is_final = not end.tries_again
            end.terms |= {"failures": self._failures, "max_failures": most}
            if end.tries_again:
                end.terms["backoff_ms"] = backoff_ms(self.settings, self._failures)
        elif self._failures:  # Any end of the try must reach the step's row at once.
            end.terms |= {"failures": self._failures, "max_failures": most}
        if self._failures:
            end.terms["is_last"] = 1 if end.is_final else None

    def _may_try_again(self, end: TryEnd) -> bool:
        assert end.report
        assert end.error
        journal = self.journal
        return not (
            end.is_final
            or "once" in self.settings
            or end.row["changed_argument"] is not None
            or "fatal 1" in end.report.fields.splitlines()
            or any(each in journal.safe_points.binding for each, _ in related(end.error))
            # A step inside it has completed in answer to the failure, such as a refund.
            or (self._has_calls_inside() and journal.escapes.judge(end.error).answered)
        )

    def _has_calls_inside(self) -> bool:
        return self.entry.has_inner_calls or bool(self.journal.thread_calls.made_during(self.entry))


def backoff_ms(settings: Checked, failures: int) -> int:
    """The pause after so many failures. It doubles, and is up to a quarter longer at random."""
    first: int = settings.get("backoff_ms", _DEFAULT_BACKOFF_MS)
    doubled = first << min(failures - 1, 40)
    # The random part must not be what makes the task suspend.
    longest = _IN_PLACE_MS if doubled <= _IN_PLACE_MS else max(first, _MAX_BACKOFF_MS)
    return min(round(doubled * random.uniform(1, 1.25)), longest)
