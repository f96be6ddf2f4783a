"""Checking the small values that options are made of. Each takes the option's name, for errors."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import TypeAlias, TypeGuard

from rtq._core.errors import InvalidInput
from rtq._core.text import is_printable, quote

Duration: TypeAlias = float | timedelta | str
Moment: TypeAlias = datetime | date | str
Amount: TypeAlias = float | Decimal | str

MAX_NAME = 200
MAX_WEIGHT = 10**12
_MAX_DURATION_MS = 10 * 366 * 86_400_000
# A wait may be far longer than an option, as long as its end is a date that Python can hold.
_MAX_WAIT_MS = 100 * _MAX_DURATION_MS
_MAX_AMOUNT = 10**15
_MAX_TEXT = 200
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The first days of the years 2 and 9999, which leave room to show them in any time zone.
_FIRST_MS, _LAST_MS = -62_104_060_800_000, 253_370_764_800_000

_UNITS = {
    1: "ms millisecond milliseconds",
    1000: "s sec secs second seconds",
    60_000: "m min mins minute minutes",
    3_600_000: "h hr hrs hour hours",
    86_400_000: "d day days",
    604_800_000: "w wk wks week weeks",
}
_UNIT_MS = {word: ms for ms, words in _UNITS.items() for word in words.split()}
_NUMBER = r"\d{1,15}(?:\.\d*)?|\.\d+"
_PART = re.compile(rf"({_NUMBER})\s*([A-Za-z]+)(?:,?\s+and\s|,\s)?\s*")
_MONTHLY = re.compile(r" *([^/ ]+) */ *(?:1 *)?(?:mo|month)\s*", re.IGNORECASE)
_SIZE = re.compile(rf"({_NUMBER})\s*([kmgt]?)(i?)b?", re.IGNORECASE | re.ASCII)


def refuse(option: str, rule: str, value: object) -> InvalidInput:
    return InvalidInput(f"{option} must be {rule}, got {quote(value)}")


def _is_short_text(value: object) -> TypeGuard[str]:
    """Longer text is no duration, moment, rate or amount, and could take minutes to parse."""
    return isinstance(value, str) and len(value) <= _MAX_TEXT


def _unit_ms(word: str) -> int:
    """0 if the word is no unit. Case is ignored, except that M is refused: it may mean months."""
    return 0 if word == "M" else _UNIT_MS.get(word.lower(), 0)


def _text_ms(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text) * 1000
    parts = _PART.findall(text)
    if parts and not _PART.sub("", text) and all(_unit_ms(unit) for _, unit in parts):
        return sum(float(number) * _unit_ms(unit) for number, unit in parts)
    return None


def unbounded_ms(option: str, value: object) -> int:
    """A duration of any sign and length. Bound it before storing it."""
    ms: float | None = None
    if isinstance(value, timedelta):
        ms = value / timedelta(milliseconds=1)
    elif _is_short_text(value):
        ms = _text_ms(value.strip())
    elif isinstance(value, int | float) and not isinstance(value, bool):
        ms = value * 1000
    if ms is None or (isinstance(ms, float) and not math.isfinite(ms)):
        raise refuse(option, "seconds, a timedelta or text such as '90s' or '1h30m'", value)
    return max(round(ms), 1) if ms > 0 else math.floor(ms)


def signed_duration_ms(option: str, value: object) -> int:
    """The length of a wait. It is negative if the wait's end has passed."""
    ms = unbounded_ms(option, value)
    if ms > _MAX_WAIT_MS:
        raise refuse(option, "at most 1,000 years", value)
    return ms


def duration_ms(option: str, value: object) -> int:
    ms = unbounded_ms(option, value)
    if not 0 <= ms <= _MAX_DURATION_MS:
        raise refuse(option, "a duration from 0 to 10 years", value)
    return ms


def positive_duration_ms(option: str, value: object) -> int:
    ms = duration_ms(option, value)
    if ms == 0:
        raise refuse(option, "longer than 0", value)
    return ms


def timeout_seconds(value: object) -> float | None:
    """A negative timeout is allowed, and means not to wait."""
    if value is None:
        return None
    return max(min(unbounded_ms("timeout", value), _MAX_DURATION_MS), 0) / 1000


def format_duration(seconds: float) -> str:
    """The two largest units, as text that options accept: "1h30m"."""
    seconds = abs(seconds)
    if seconds < 1:
        return f"{round(seconds * 1000)}ms"
    if seconds < 10:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, secs = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = list(zip((*divmod(hours, 24), minutes, secs), "dhms", strict=True))
    first = next(i for i, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def _parse_moment(text: str) -> date | None:
    for kind in (date, datetime):
        try:
            return kind.fromisoformat(text.strip())
        except ValueError:
            continue
    return None


def moment_ms(option: str, value: object) -> int:
    moment = _parse_moment(value) if _is_short_text(value) else value
    if not isinstance(moment, date):
        raise refuse(option, "a datetime or ISO text such as '2027-01-04T09:00Z'", value)
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day, tzinfo=UTC)
    if moment.utcoffset() is None:
        raise InvalidInput(
            f"{option} is naive, so it means a different instant on each machine: "
            f"got {moment.isoformat()!r}; add its offset, such as +01:00, or Z for UTC"
        )
    if moment.year >= 9999:
        raise refuse(option, "before the year 9999", value)
    # Rounded up, because a gate must never open early.
    return max(-((_EPOCH - moment) // timedelta(milliseconds=1)), 0)


def from_ms(ms: int) -> datetime:
    """A stored time that no datetime can hold reads as the nearest one that can be shown."""
    return _EPOCH + timedelta(milliseconds=max(min(ms, _LAST_MS), _FIRST_MS))


def whole(option: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise refuse(option, f"a whole number from {low:,} to {high:,}", value)
    return int(value)


def amount(option: str, value: object) -> str:
    """Decimal text with at most nine places."""
    try:
        if isinstance(value, int | float | Decimal) or _is_short_text(value):
            number = Decimal(str(value))
            if 0 <= number < _MAX_AMOUNT:
                return f"{abs(number):.9f}".rstrip("0").rstrip(".")
    except (InvalidOperation, ValueError):
        pass
    raise refuse(option, "a number from 0 to below 10^15", value)


def format_size(count: int) -> str:
    """Bytes, as text that options accept: "1.5 MiB"."""
    amount, units = float(count), ["B", "KiB", "MiB", "GiB", "TiB"]
    while round(amount, 1) >= 1024 and len(units) > 1:
        amount, units = amount / 1024, units[1:]
    return f"{amount:.1f}".removesuffix(".0") + f" {units[0]}"


def size(option: str, value: object) -> int:
    """Bytes, from a number or from text such as "500MB" or "1GiB"."""
    if _is_short_text(value) and (match := _SIZE.fullmatch(value.strip())):
        power = " kmgt".index(match[2].lower() or " ")
        value = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < _MAX_AMOUNT:
        raise refuse(option, "a number of bytes, or text such as '500MB' or '1GiB'", value)
    return value


def _per_period(value: object) -> tuple[str, int] | None:
    """ "50/min" as ("50", 60000)."""
    if not (_is_short_text(value) and (match := re.fullmatch(r" *([^/ ]+) */ *(\S.*)", value))):
        return None
    period = match[2].strip()
    period_ms = _unit_ms(period) or (period[-1].isalpha() and _text_ms(period))
    return (
        (match[1], round(period_ms)) if period_ms and 1 <= period_ms <= _MAX_DURATION_MS else None
    )


def rate(option: str, value: object) -> tuple[int, int]:
    """The count, and the period in milliseconds."""
    count, period_ms = _per_period(value) or ("", 0)
    is_whole = re.fullmatch(r"\d{1,13}|\d{1,3}([,_]\d{3}){1,4}", count)
    if is_whole and 1 <= (number := int(count.replace(",", ""))) <= MAX_WEIGHT:
        return number, period_ms
    raise refuse(option, "a count of 1 to 10^12 per period, such as '50/min' or '3/10s'", value)


def budget_per_period(option: str, value: object) -> tuple[int, int | None]:
    """The amount in millionths, and the period in milliseconds, or None for a calendar month."""
    monthly = _MONTHLY.fullmatch(value) if _is_short_text(value) else None
    if found := (monthly[1], None) if monthly else _per_period(value):
        with suppress(InvalidInput):
            return int(Decimal(amount(option, found[0])) * 1_000_000), found[1]
    raise refuse(option, "an amount per period, such as '50/day', '2.5/1h' or '500/month'", value)


def name(option: str, value: object) -> str:
    if isinstance(value, str) and 0 < len(value) <= MAX_NAME:
        plain = str.__str__(value)  # An enum's value, not its name.
        if is_printable(plain) and " " not in plain:
            return plain
    raise refuse(option, f"text of 1 to {MAX_NAME} printable characters, with no spaces", value)


def resource_name(option: str, value: object) -> str:
    checked = name(option, value)
    if "*" in checked:
        raise refuse(option, "the name of one resource; only app.resource takes a pattern", value)
    return checked


def namespace(value: object) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9_.:-]{1,64}", value)):
        raise refuse("namespace", "1 to 64 letters, digits, or any of _ . : -", value)
    return value
