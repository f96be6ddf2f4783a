"""Reading when a service says to come back, in any of the forms that services and clients use."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from rtq._core import units

MAX_RETRY_AFTER_MS = 24 * 3600 * 1000

_MAX_TEXT = 100
# No service asks for a wait of 31 years, so a number past this counts from the Unix epoch.
_EPOCH_TIMES_FROM_MS = 10**12
# HTTP clients join a header that came twice, as from a proxy and the service behind it.
_REPEATED = re.compile(r"\d+(?:, \d+)+")


def _parse_date(text: str) -> datetime:
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = parsedate_to_datetime(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _read_ms(value: object, now_ms: int) -> int:
    if isinstance(value, datetime):
        return round(value.timestamp() * 1000) - now_ms
    if isinstance(value, timedelta):
        return units.unbounded_ms("retry_after", value)
    if isinstance(value, str) and ":" in value:
        return _read_ms(_parse_date(value.strip()), now_ms)
    if isinstance(value, str) and _REPEATED.fullmatch(value):
        return max(_read_ms(each, now_ms) for each in value.split(","))
    ms = units.unbounded_ms("retry_after", value)
    if ms >= _EPOCH_TIMES_FROM_MS * 1000:  # An epoch time that was in milliseconds already.
        ms //= 1000
    return ms - now_ms if ms >= _EPOCH_TIMES_FROM_MS else ms


def retry_after_ms(value: object) -> int:
    """How long to wait, given a duration, an HTTP or ISO date, a datetime or an epoch time.

    It is 0 if that time has passed or the value is unreadable: the value comes from a service in
    trouble, and must not turn that trouble into an error of ours.
    """
    if isinstance(value, str | bytes | bytearray) and len(value) > _MAX_TEXT:
        return 0
    with suppress(ValueError, OverflowError):
        text = value.decode() if isinstance(value, bytes | bytearray) else value
        return max(_read_ms(text, round(time.time() * 1000)), 0)
    return 0
