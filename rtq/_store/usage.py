"""Reading what has been spent, and taking an erased tenant's name out of it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from decimal import MAX_PREC, Decimal, localcontext
from typing import Any, NamedTuple

from rtq._connections.ops import Op, Script, chunks, pairs, text
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.text import quote, suggest
from rtq._models.usage import DIMENSIONS, UsageRow
from rtq._store import fleet, overrides

ERASED = "(erased)"
_DAY_MS = 86_400_000
_LAST_DAY = 10**7


class _Entry(NamedTuple):
    """A row as lua/storage/usage.lua stores it. `day` counts from 1970."""

    day: int
    tenant: str
    handler: str
    resources: tuple[str, ...]

    @property
    def field(self) -> str:
        return " ".join([self.tenant, self.handler, *self.resources])

    def value(self, dimension: str) -> Any:
        if dimension == "day":
            return date(1970, 1, 1) + timedelta(days=self.day)
        return " ".join(self.resources) if dimension == "resource" else getattr(self, dimension)


def _entries(first_day: int = 0, last_day: int = _LAST_DAY) -> Op[dict[_Entry, Decimal]]:
    found: dict[_Entry, Decimal] = {}
    reply: dict[str, Any] = {"next_day": first_day, "cursor": 0}
    while "next_day" in reply:
        reply = pairs((yield Script("read_usage", [reply["next_day"], reply["cursor"], last_day])))
        for day, rows in pairs(reply["days"]).items():
            for field, amount in pairs(rows).items():
                tenant, handler, *resources = field.split(" ")
                found[_Entry(int(day), tenant, handler, tuple(resources))] = Decimal(text(amount))
    return found


def dimensions(by: object) -> list[str]:
    given = re.findall(r"[^,\s]+", by) if isinstance(by, str) else by
    if not isinstance(given, Iterable):
        raise units.refuse("by", f"a list of any of {', '.join(DIMENSIONS)}", by)
    found = list(given)
    for each in found:
        if each not in DIMENSIONS:
            hint = suggest(str(each), DIMENSIONS)
            raise InvalidInput(f"by takes {', '.join(DIMENSIONS)}, not {quote(each)}{hint}")
    return list(dict.fromkeys(found))


def _days(since: object, until: object) -> tuple[int, int]:
    """The first and the last day that have a moment from `since` on and before `until`."""
    begins = 0 if since is None else units.moment_ms("since", since)
    ends = _LAST_DAY * _DAY_MS if until is None else units.moment_ms("until", until)
    if ends <= begins:
        raise units.refuse("until", "later than since, as it is not itself included", until)
    return begins // _DAY_MS, (ends - 1) // _DAY_MS


def total(amounts: Iterable[Decimal]) -> Decimal:
    """The exact sum, with no trailing zeros, whatever precision the caller's program has set."""
    with localcontext(prec=MAX_PREC):
        return Decimal(f"{sum(amounts, Decimal()).normalize():f}")


def read(
    since: object = None,
    until: object = None,
    by: object = "day",
    tenant: object = None,
    resource: object = None,
) -> Op[list[UsageRow]]:
    names = dimensions(by)
    only_tenant = None if tenant is None else units.name("tenant", tenant)
    only_resource = None if resource is None else units.name("resource", resource)
    groups = defaultdict(list)
    for entry, amount in (yield from _entries(*_days(since, until))).items():
        if only_tenant in (None, entry.tenant) and only_resource in (None, *entry.resources):
            groups[tuple(map(entry.value, names))].append(amount)
    rows = []
    for values, amounts in sorted(groups.items()):
        fields: dict[str, Any] = {n: v or None for n, v in zip(names, values, strict=True)}
        rows.append(UsageRow(**fields, spent=total(amounts)))
    return rows


def _as_part(tenant: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^:/]){re.escape(tenant)}(?![^:/])")


def is_named_for(tenant: str, resource: str) -> bool:
    """As `tenant:acme` is for the tenant `acme`."""
    return bool(_as_part(tenant).search(resource))


def forget_tenant(tenant: str) -> Op[None]:
    """Move a tenant's usage to the tenant `ERASED`, so that totals stay as they were.

    A resource that is named after the tenant, such as `tenant:acme`, is renamed in the same way,
    and loses its overrides. But one that an app declares or another tenant has used is shared.
    """
    entries = yield from _entries()
    shared = yield from fleet.declared_resources()
    shared.update(
        name for each in entries if each.tenant not in (tenant, "") for name in each.resources
    )
    known = {name for each in entries for name in each.resources}
    known.update((yield from overrides.read()))
    part = _as_part(tenant)
    renamed = {name: part.sub(ERASED, name) for name in known - shared if part.search(name)}
    # The resources go first, because a repeat could not find their names in usage any more.
    for names in chunks(sorted(renamed)):
        yield Script("forget_usage", [" ".join(names)])
    moves = []
    for entry in entries:
        new = entry._replace(
            tenant=ERASED if entry.tenant == tenant else entry.tenant,
            resources=tuple(sorted({renamed.get(name, name) for name in entry.resources})),
        )
        if new.tenant != entry.tenant or not renamed.keys().isdisjoint(entry.resources):
            moves.append((entry.day, entry.field, new.field))
    for chunk in chunks(moves):
        yield Script("forget_usage", ["", *(value for move in chunk for value in move)])
