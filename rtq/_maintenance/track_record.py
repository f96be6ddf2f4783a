"""Which handlers have yet to succeed in one worker, so that Redis can hold a build that is broken.

Only the reports of those handlers name the build. lua/scheduling/build_verdicts.lua reads them.
"""

from __future__ import annotations

from collections.abc import Iterable

from rtq._attempts.reports import Report
from rtq._calls.calls import lines
from rtq._declarations.manifest import Manifest

_OWN_WAITS = ("question", "signal", "task", "sleep")


def _is_success(report: Report) -> bool:
    """A suspension is one only at a wait of the handler's own. A step that waits for its needs has
    not run yet, and one that waits for its backoff has failed."""
    if report.outcome == "suspended":
        return report.named_fields.get("waiting_for") in _OWN_WAITS
    return report.outcome == "completed"


class TrackRecord:
    def __init__(self, manifest: Manifest) -> None:
        self._app = manifest.app
        self._hold_after = manifest.hold_after
        self._succeeded_on: dict[str, str] = {}
        """For each handler, the build on which it last succeeded."""

    def annotate(self, handler: str, build: str, report: Report) -> Report:
        """The report, with what Redis needs to judge the build."""
        if self._succeeded_on.get(handler) == build or handler not in self._hold_after:
            return report
        fields: dict[str, object] = {"app": self._app, "build": build}
        if _is_success(report):
            self._succeeded_on[handler] = build
            fields["first_success"] = 1
        else:
            fields["hold_after"] = self._hold_after[handler]
        return report._replace(fields=f"{report.fields}\n{lines(fields)}".lstrip())

    def forget(self, handlers: Iterable[str]) -> None:
        """Redis holds these handlers, so it knows of no success. Report the next one again."""
        for handler in handlers:
            self._succeeded_on.pop(handler, None)
