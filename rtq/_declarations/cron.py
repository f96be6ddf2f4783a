"""Reading cron as people write it, into the five plain fields that cronsim takes."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.text import suggest

_MAX_TEXT = 1000
_EPOCH = datetime.fromtimestamp(0, UTC)
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_DAYS = "sunday monday tuesday wednesday thursday friday saturday"
_MONTHS = "january february march april may june july august september october november december"
# cronsim names only the field that it refuses.
_FIELD_RULES = {
    "Bad minute": "minutes are 0-59, and a range that wraps is written 50-59,0-10",
    "Bad hour": "hours are 0-23, and a range that wraps is written 22-23,0-2",
    "Bad day-of-month": "days are 1-31 or L, and must occur in one of the months",
    "Bad month": "months are 1-12 or JAN-DEC, and a range that wraps is written NOV-DEC,JAN-FEB",
    "Bad day-of-week": "weekdays are 0-7 or MON-SUN, and a range that wraps is written FRI-SUN,MON",
}
# For each field: its unit, how many of those make one cycle, and cronsim's name for the field.
_CYCLES = (
    ("minute", 60, "minutes"),
    ("hour", 24, "hours"),
    ("day", 31, "days"),
    ("month", 12, "months"),
    ("weekday", 7, "weekdays"),
)
_SPACED_SEPARATOR = re.compile(r"(?<=\w)\s*([,\N{EN DASH}-])\s*(?=\w)")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_ZONE_PREFIX = re.compile(r"""\s*(?:CRON_)?TZ *= *["']?([^\s"']+)["']?""", re.IGNORECASE)
_LIKE_A_FIELD = re.compile(r"(?:[\d*?/,#L-]|SUN|MON|TUE|WED|THU|FRI|SAT)+", re.IGNORECASE)
_RANGE_TO_SUNDAY = re.compile(r"\b(?!0+-|SUN-)(\w+)-(?:0|SUN)\b", re.IGNORECASE)


def _is_zone(name: object) -> bool:
    try:
        return isinstance(name, str) and len(name) < 100 and bool(ZoneInfo(name))
    except (ZoneInfoNotFoundError, OSError, ValueError):
        return False


def _zone(name: object) -> str:
    if isinstance(name, str) and _is_zone(name):
        return name
    refusal = units.refuse("timezone", "a zone's name, such as 'Europe/Berlin'", name)
    if not isinstance(name, str) or len(name) >= 100:
        raise refusal
    zones = available_timezones()
    if same := {zone for zone in zones if zone.lower() == name.lower()}:
        raise InvalidInput(f"{refusal}; did you mean {min(same)!r}?")
    # What is spelled like an abbreviation or an offset is another zone: 'MST' for 'PST'.
    is_place = len(name) > 4 and not any(map(str.isdigit, name))
    raise InvalidInput(f"{refusal}{suggest(name.title(), zones) if is_place else ''}")


def _words(text: str) -> list[str]:
    """Split into fields, ignoring outer quotes, and the spaces and en dashes in `MON - FRI`."""
    text = _SPACED_SEPARATOR.sub(r"\1", text.strip().strip("'\""))
    return text.replace("\N{EN DASH}", "-").split()


def _expand_nickname(words: list[str]) -> list[str]:
    nickname = words[0].lower()
    if nickname == "@reboot":
        raise CronSimError("a fleet has no one start-up, so enqueue the task as you deploy")
    if nickname == "@every":
        raise CronSimError("for an interval, write every='15m'")
    if nickname not in _NICKNAMES:
        raise CronSimError(f"the nicknames are {', '.join(_NICKNAMES)}")
    return _NICKNAMES[nickname].split() + words[1:]


def _require_five(words: list[str]) -> None:
    if len(words) < 5:
        raise CronSimError("the five fields are minute, hour, day, month and weekday")
    if extra := words[5:]:
        if _is_zone(extra[-1]):
            raise CronSimError(f"give the zone as timezone={extra[-1]!r}")
        if all(_LIKE_A_FIELD.fullmatch(word) for word in extra):
            raise CronSimError("five fields, with no seconds or year; for seconds, use every=")
        raise CronSimError("five fields, with no command or other words after them")


def _abbreviate(field: str, names: str) -> str:
    """Shorten names to the three letters that cronsim takes: Monday to Mon, Tues to Tue."""

    def short(word: re.Match[str]) -> str:
        known = any(name.startswith(word[0].lower()) for name in names.split())
        return word[0][:3] if known else word[0]

    return re.sub(r"[A-Za-z]{4,}", short, field)


def _require_steps_that_fit(fields: list[str]) -> None:
    """Cron reads `*/90` minutes as minute 0 of every hour, which is not what its author meant."""
    for at, (unit, cycle, attribute) in enumerate(_CYCLES):
        for term in fields[at].split(","):
            step = term.partition("/")[2]
            if not step.isdecimal() or int(step) in (1, cycle):
                continue
            alone = " ".join(term if each == at else "*" for each in range(5))
            matches = getattr(CronSim(alone, _EPOCH), attribute)
            if len({each % cycle for each in matches}) == 1:
                raise CronSimError(
                    f"a step cannot reach past the end of its field or range, so {term} matches "
                    f"only one {unit}; for an interval, use every=, such as every='90m'"
                )


def _plain(words: list[str]) -> str:
    if words and words[0].startswith("@"):
        words = _expand_nickname(words)
    _require_five(words)
    minute, hour, day, month, weekday = words
    day, weekday = ("*" if field == "?" else field for field in (day, weekday))
    weekday = _RANGE_TO_SUNDAY.sub(r"\1-7", _abbreviate(weekday, _DAYS))
    expression = " ".join([minute, hour, day, _abbreviate(month, _MONTHS), weekday])
    if not any(CronSim(expression, _EPOCH)):
        raise CronSimError("no date matches this one")
    _require_steps_that_fit(expression.split())
    return expression


def read_cron(cron: object, timezone: str | None) -> tuple[str, str]:
    """The expression and its time zone. A refusal gives the cause."""
    rule = "an expression such as '0 9 * * MON'"
    if not isinstance(cron, str) or len(cron) > _MAX_TEXT:
        raise units.refuse("cron", rule, cron)
    text = _COMMENT.sub("", cron)
    if prefix := _ZONE_PREFIX.match(text):
        if timezone not in (None, prefix[1]):
            raise InvalidInput(f"cron names the zone {prefix[1]!r}, but timezone names another")
        text, timezone = text[prefix.end() :], prefix[1]
    timezone = _zone(timezone or "UTC")
    try:
        return _plain(_words(text)), timezone
    except CronSimError as error:
        cause = _FIELD_RULES.get(str(error), error)
        raise units.refuse("cron", f"{rule} ({cause})", cron) from None
