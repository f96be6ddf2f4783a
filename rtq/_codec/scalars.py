"""The types that msgpack lacks and that need no annotation, as plain data and back."""

from __future__ import annotations

import sys
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any

# msgpack extension codes. They are stored, so none may change.
CODES = range(16, 23)
_UUID, _DECIMAL, _DATE, _TIME, _DATETIME, _TIMEDELTA, SECRET = CODES
STAND_INS = {
    _UUID: "0" * 32,
    _DECIMAL: "0",
    _DATE: "1970-01-01",
    _TIME: ["00:00:00", 0, None],
    _DATETIME: ["1970-01-01T00:00:00", 0, None],
    _TIMEDELTA: [0, 0, 0],
}
"""For each type, the plain data that an export has in place of a secret of that type."""

_MICROSECOND = timedelta(microseconds=1)


class Masked(str):
    """What a report has in place of a secret. It holds nothing of the secret."""

    __slots__ = ()


MASKED = Masked("**********")


def _is_a(value: object, module: str, *names: str) -> bool:
    """Never imports the module: if nothing has imported it, no value is of its types."""
    found = sys.modules.get(module)
    return any(isinstance(value, getattr(found, name, ())) for name in names)


def is_secret(value: object) -> bool:
    return _is_a(value, "pydantic.types", "SecretStr", "SecretBytes")


def zone_of(moment: datetime | time) -> list[Any] | None:
    """The offset in microseconds, the zone's IANA key, and the name that a fixed offset was given.

    A zone with no key, such as one of dateutil's, is kept as the offset that it has at this moment.
    """
    zone, offset = moment.tzinfo, moment.utcoffset()
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's.
    if offset is None:  # A time of day has no offset in a zone whose clocks change.
        return [None, key, None] if key else None
    is_named = isinstance(zone, timezone) and zone.tzname(None) != timezone(offset).tzname(None)
    return [offset // _MICROSECOND, key, moment.tzname() if is_named else None]


def is_utc(moment: datetime) -> bool:
    """Can msgpack's own timestamp hold it without loss?"""
    return not moment.fold and (moment.tzinfo is UTC or zone_of(moment) == [0, None, None])


def _named_zone(key: str | None) -> tzinfo | None:
    if key:
        from zoneinfo import ZoneInfo

        with suppress(LookupError, ValueError, OSError):  # This machine does not know the zone.
            return ZoneInfo(key)
    return None


def _in_zone(naive: Any, fold: int, zone: list[Any] | None) -> Any:
    moment = naive.replace(fold=fold)
    if zone is None:
        return moment
    microseconds, key, name = zone
    named = _named_zone(key)
    if microseconds is None:
        return moment.replace(tzinfo=named)
    offset = microseconds * _MICROSECOND
    fixed = moment.replace(tzinfo=timezone(offset, name) if name else timezone(offset))
    if named is None:
        return fixed
    local = moment.replace(tzinfo=named)
    if isinstance(local, time) or local.utcoffset() == offset:
        return local
    return fixed.astimezone(named)  # The sender had other rules for the zone. Keep the instant.


def take_apart(value: Any) -> tuple[int, Any] | None:
    """Its code and its plain data, or None if it is of another type."""
    if isinstance(value, datetime):
        wall = datetime.combine(value.date(), value.time())
        return _DATETIME, [wall.isoformat(), value.fold, zone_of(value)]
    if isinstance(value, time):
        return _TIME, [value.replace(tzinfo=None).isoformat(), value.fold, zone_of(value)]
    if isinstance(value, date):
        return _DATE, date.isoformat(value)
    if isinstance(value, timedelta):
        return _TIMEDELTA, [value.days, value.seconds, value.microseconds]
    if isinstance(value, Decimal):
        return _DECIMAL, Decimal.__str__(value)
    if _is_a(value, "uuid", "UUID"):
        return _UUID, value.hex
    if is_secret(value):
        return SECRET, value.get_secret_value()
    return None


def put_together(code: int, plain: Any, *, secrets: bool) -> Any:
    if code == _DATETIME:
        return _in_zone(datetime.fromisoformat(plain[0]), *plain[1:])
    if code == _TIME:
        return _in_zone(time.fromisoformat(plain[0]), *plain[1:])
    if code == _DATE:
        return date.fromisoformat(plain)
    if code == _TIMEDELTA:
        return timedelta(*plain)
    if code == _DECIMAL:
        return Decimal(plain)
    if code == _UUID:
        from uuid import UUID

        return UUID(plain)
    if not secrets:
        return MASKED
    from pydantic import SecretBytes, SecretStr

    return SecretBytes(plain) if isinstance(plain, bytes) else SecretStr(plain)


def as_text(value: object) -> str | None:
    """For JSON, in a form that an annotation reads back. None if it is of another type."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        length = abs(value)
        seconds = f"{length.seconds}.{length.microseconds:06}".rstrip("0").rstrip(".")
        return f"{'-' if value.days < 0 else ''}P{length.days}DT{seconds}S"
    if is_secret(value):
        return MASKED
    return str(value) if isinstance(value, Decimal) or _is_a(value, "uuid", "UUID") else None
