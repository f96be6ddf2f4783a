"""What has been spent: a chart by day, and a table by tenant, handler or resource."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from starlette.responses import Response

from rtq._core import units
from rtq._models.usage import UsageRow
from rtq._operator.fleet import usage
from rtq.web._drawing import charts
from rtq.web._visit import Visit

_GROUPS = ("tenant", "handler", "resource", "day")
_ROWS_SHOWN = 100
_DAY = timedelta(days=1)


def _spans(today: date) -> dict[str, tuple[str, date, date]]:
    """Each span's label, its first day, and the day after its last."""
    month, tomorrow = today.replace(day=1), today + _DAY
    return {
        "30d": ("30 days", tomorrow - 30 * _DAY, tomorrow),
        "month": ("This month", month, (month + 31 * _DAY).replace(day=1)),
        "last-month": ("Last month", (month - _DAY).replace(day=1), month),
        "all": (f"{usage.KEPT_DAYS} days", today - usage.KEPT_DAYS * _DAY, tomorrow),
    }


def _totals(rows: Iterable[UsageRow], field: str) -> dict[Any, Decimal]:
    amounts = defaultdict(list)
    for row in rows:
        amounts[getattr(row, field)].append(row.spent)
    return {value: usage.total(each) for value, each in amounts.items()}


def page(visit: Visit) -> Response:
    spans = _spans(visit.now.date())
    span, by = visit.text("span") or "30d", visit.text("by") or "tenant"
    for field, value, choices in (("span", span, spans), ("by", by, _GROUPS)):
        if value not in choices:
            raise units.refuse(field, " or ".join(choices), value)
    _, since, until = spans[span]
    filters = {name: visit.text(name) for name in ("tenant", "resource")}
    rows = visit.run(usage.read(since, until, ["day", by], **filters))
    by_day = _totals(rows, "day")
    days = [since + number * _DAY for number in range((until - since).days)]
    groups = sorted(
        _totals(rows, by).items(), key=lambda it: it[0] if by == "day" else it[1], reverse=True
    )
    return visit.page(
        "usage.html",
        spans={name: label for name, (label, _, _) in spans.items()},
        span=span,
        choices=_GROUPS,
        by=by,
        filters=filters,
        total=usage.total(by_day.values()),
        chart=charts.amount_chart({day: by_day.get(day, Decimal()) for day in days}),
        groups=groups[:_ROWS_SHOWN],
        not_shown=len(groups[_ROWS_SHOWN:]),
        places=usage.places_for([amount for _, amount in groups]),
        amount_text=usage.amount_text,
    )
