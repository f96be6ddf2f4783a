"""A step's `needs`. lua/transitions/step_needs.lua takes them, and tells their breakers."""

from __future__ import annotations

from typing import Any

from rtq._attempts import reads
from rtq._attempts.reports import Report
from rtq._calls.calls import heavy_weights, lines
from rtq._connections.ops import text
from rtq._core.errors import InvalidState
from rtq._replay.activity import Flow
from rtq._replay.failures import mark_counted
from rtq._replay.step_rules import Rule, TryEnd


class Needs(Rule):
    options = ("needs",)

    def start_terms(self) -> dict[str, object]:
        if not (needs := sorted(self.settings["needs"])):
            return {}
        return {
            "needs": " ".join(needs),
            "weights": heavy_weights(self.settings.get("weights", {})),
        }

    def error_for(self, refusal: dict[str, Any]) -> Exception | None:
        if refusal["refused"] != b"deadlock":
            return None
        error = InvalidState(
            f"deadlock: the step {self.entry.name!r} needs a slot of {text(refusal['subject'])}, "
            "whose users are waiting for a slot that is in use around this step; "
            "give the outermost step all the needs of the steps inside it"
        )
        mark_counted(error, self.journal.facts.classify(error))  # No resource is at fault.
        return error

    def examine(self, end: TryEnd) -> Flow[None]:
        """Judge the error by the step's own needs, in place of the task's."""
        if not (end.error and end.report) or "counted" in end.report.named_fields:
            return
        needs, for_task = self.settings["needs"], end.report
        lane = self.journal.facts.lane_with(needs)
        report = self.journal.facts.classify_in(end.error, lane)
        if needs:
            check = reads.CheckError(lane, report.outcome, report.fields)
            outcome, fields = map(text, (yield from self.journal.writer.read(check)))
            report = report._replace(outcome=outcome, fields=fields)
        elif "inferred" in for_task.named_fields:
            # The task's resources call this an outage. It is none of theirs, but it is no failure.
            report = _with(for_task, resources=None, inferred=None)
        end.report = report
        if report.outcome in ("error", "outage"):
            about = {"step_needs": " ".join(needs) or None, "is_inner": self.entry.outer and 1}
            mark_counted(end.error, _with(report, counted=1, **about))


def _with(report: Report, **fields: object) -> Report:
    return report._replace(fields=lines(report.named_fields | fields))
