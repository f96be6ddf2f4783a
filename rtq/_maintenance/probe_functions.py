"""Which probe functions to ask about an attempt's error, and how their answers change it."""

from __future__ import annotations

from collections.abc import Sequence

from rtq._attempts.reports import Report
from rtq._calls.calls import lines
from rtq._connections.ops import parse_lane
from rtq._declarations import resources
from rtq._declarations.manifest import Manifest


class ProbeFunctions:
    def __init__(self, manifest: Manifest) -> None:
        self._resources = manifest.resources
        self.declared = manifest.probe_timeouts_ms

    def timeout_ms(self, name: str) -> int | None:
        """None if the resource has no probe function."""
        return self.declared.get(resources.covering(self._resources, name) or "")

    def suspects(self, lane: bytes, report: Report) -> list[str]:
        """The resources whose probe functions must be called before this ending is reported."""
        if not self.declared:
            return []
        fields, needs = report.named_fields, parse_lane(lane.decode())[3]
        if report.outcome == "outage":
            # If the task has several needs, only the probe functions can show which one is down.
            needs = fields["resources"].split() if "inferred" in fields and needs[1:] else []
        elif report.outcome not in ("error", "timeout") or "kind" not in fields:
            return []
        is_settled = fields.keys() & {"fatal", "subtask", "counted"}
        return [] if is_settled else [*filter(self.timeout_ms, needs)]


def confirmed(report: Report, down: Sequence[str]) -> Report:
    """Turn the report into an outage of the `down` resources, if there are any."""
    if not down:
        return report
    fields = report.named_fields | {"resources": " ".join(down), "confirmed": 1, "inferred": None}
    return report._replace(outcome="outage", fields=lines(fields))
