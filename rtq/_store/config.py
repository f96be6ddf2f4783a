"""Reading the declarations and what is in force, and forgetting an app."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from rtq._calls.calls import Template
from rtq._calls.published import Published
from rtq._connections.ops import Op, Script, pairs, read_hash, text
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState
from rtq._core.text import plural, quote, suggest
from rtq._declarations import resources
from rtq._models.config import AppInfo, Config, Override, Setting, Stated
from rtq._store import overrides, requests

_Values: TypeAlias = Mapping[str, int]
_Words: TypeAlias = Callable[[_Values], str]


def _duration(ms: int) -> str:
    """A duration with no rounding, so that two different values never read the same."""
    sizes = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000}
    whole = (f"{ms // size}{unit}" for unit, size in sizes.items() if ms and ms % size == 0)
    return next(whole, f"{ms / 1000:.15g}s")


def _duration_or_ever(ms: int) -> str:
    return "for ever" if ms >= 10**15 else _duration(ms)


def _size(count: int) -> str:
    sizes = {"GiB": 2**30, "GB": 10**9, "MiB": 2**20, "MB": 10**6, "KiB": 2**10, "kB": 1000}
    whole = (f"{count // size}{unit}" for unit, size in sizes.items() if count % size == 0)
    return next(whole, f"{count}B")


# Each option's stored name, and its value as an app would write it.
_RETENTION: dict[str, tuple[str, _Words]] = {
    "completed": ("keep_completed_ms", lambda it: _duration(it["keep_completed_ms"])),
    "failed": ("keep_failed_ms", lambda it: _duration(it["keep_failed_ms"])),
    "count": ("keep_count", lambda it: str(it["keep_count"])),
    "size": ("keep_bytes", lambda it: _size(it["keep_bytes"])),
    "sequences": ("keep_sequences_ms", lambda it: _duration_or_ever(it["keep_sequences_ms"])),
}
# The option of each stored name, and its value as an app would write it.
_RESOURCE: dict[str, tuple[str, _Words]] = {
    "concurrency": ("concurrency", lambda it: str(it["concurrency"])),
    "rate": ("rate", lambda it: f"{it['rate']}/{_duration(it['period_ms'])}"),
    "budget_millionths": (
        "budget",
        lambda it: f"{it['budget_millionths'] / 1e6:.15g}/{_duration(it['budget_period_ms'])}",
    ),
    "monthly_millionths": ("budget", lambda it: f"{it['monthly_millionths'] / 1e6:.15g}/month"),
    "threshold": ("threshold", lambda it: str(it["threshold"] or None)),
    "cooldown_ms": ("cooldown", lambda it: _duration(it["cooldown_ms"])),
    "max_cooldown_ms": ("max_cooldown", lambda it: _duration(it["max_cooldown_ms"])),
    "stop_on_partition": ("stop_on_partition", lambda it: "True"),
}


def _numbers(words: str) -> _Values:
    """Parse "name value name value". Values that are not numbers come from a later release."""
    named = zip(*[iter(words.split())] * 2, strict=False)
    return {name: int(value) for name, value in named if value.isdecimal()}


def _lines(stored: bytes) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in text(stored).split("\n") if line)


def _numbers_in_lines(stored: bytes) -> _Values:
    return {name: int(value) for name, value in _lines(stored).items() if value.isdecimal()}


class _Declaration(NamedTuple):
    app: str
    retention: _Values
    resources: dict[str, _Values]

    @classmethod
    def parse(cls, row: dict[str, Any]) -> _Declaration:
        stated = {name: _numbers(words) for name, words in _lines(row["resources"]).items()}
        return cls(text(row["app"]), _numbers_in_lines(row["retention"]), stated)

    def options_of(self, name: str) -> _Values:
        return self.resources.get(resources.covering(self.resources, name) or "", {})


def _app(name: str, rows: Sequence[dict[str, Any]]) -> AppInfo:
    is_idle = all("idle_since" in row for row in rows)
    return AppInfo(
        name=name,
        workers=sum(row["workers"] for row in rows),
        builds=list(dict.fromkeys(text(row["build"]) for row in rows if row.get("build"))),
        idle_since=units.from_ms(max(row["idle_since"] for row in rows)) if is_idle else None,
        handlers=sorted({name for row in rows for name in _lines(row["handlers"])}),
        schedules=sorted({name for row in rows for name in text(row["schedules"]).split()}),
    )


def _retention(reply: dict[str, Any], declarations: Sequence[_Declaration]) -> Iterator[Setting]:
    defaults = _numbers_in_lines(reply["default_retention"])
    stored = _numbers_in_lines(reply["retention"])
    for option, (field, words) in _RETENTION.items():
        stated = (
            Stated(
                app=each.app,
                value=words({**defaults, **each.retention}),
                is_default=field not in each.retention,
            )
            for each in declarations
        )
        declared = list(dict.fromkeys(stated)) if field in stored else []
        value = words({**defaults, **stored})
        yield Setting(resource=None, option=option, value=value, declared=declared)


def _resource(
    name: str, lines: bytes, override_lines: bytes, declarations: Sequence[_Declaration]
) -> Iterator[Setting]:
    stored, overridden = _numbers_in_lines(lines), _numbers_in_lines(override_lines)
    replaced = {option for field, (option, _) in _RESOURCE.items() if field in overridden}
    own = [(each.app, each.options_of(name)) for each in declarations]
    for field, (option, words) in _RESOURCE.items():
        in_force = overridden if option in replaced else stored
        if field not in in_force:
            continue
        stated = (
            Stated(app=app, value=its_words(it))
            for app, it in own
            for its_field, (its_option, its_words) in _RESOURCE.items()
            if its_option == option and its_field in it
        )
        yield Setting(
            resource=name,
            option=option,
            value=words(in_force),
            declared=list(dict.fromkeys(stated)),
            override=_override(override_lines) if option in replaced else None,
        )


def _override(stored: bytes) -> Override:
    fields = _lines(stored)
    return Override(by=fields.get("by"), at=units.from_ms(int(fields["at"])))


def read() -> Op[Config]:
    reply = pairs((yield Script("read_config")))
    rows = sorted(map(pairs, reply["declarations"]), key=lambda row: row["app"])
    declarations = [*map(_Declaration.parse, rows)]
    in_force = pairs(reply["resources"]) | pairs(reply["patterns"])
    overridden = yield from overrides.read()
    return Config(
        apps=[
            _app(name, [row for row in rows if text(row["app"]) == name])
            for name in dict.fromkeys(each.app for each in declarations)
        ],
        retention=list(_retention(reply, declarations)),
        resources=[
            setting
            for name in sorted(in_force | overridden)
            for setting in _resource(
                name, in_force.get(name, b""), overridden.get(name, b""), declarations
            )
        ],
    )


def forget(app: str, by: str) -> Op[None]:
    """Take a retired app's limits, retention, handlers and schedules out of force."""
    known = [each.name for each in (yield from read()).apps]
    if app not in known:
        raise InvalidInput(f"no app is named {quote(app)}{suggest(app, known)}")
    while (reply := (yield Script("forget_app", [app, requests.signature(by) or ""]))) == b"more":
        pass
    if reply == b"live":
        raise InvalidState(f"the app {app} has a live worker; stop its workers first")


def unusable_on_failures(publications: Mapping[str, bytes]) -> Op[list[str]]:
    """A sentence for each `on_failure` of an app's handlers that would make enqueues fail.

    Only Redis can tell a misspelt name from the name of another app's handler.
    """
    own, users = Published(publications), dict[str, list[Template]]()
    for template in (Template(name, own[name].options) for name in publications):
        for name in template.unknown_handlers:
            users.setdefault(name, []).append(template)
    if not users:
        return []
    published, problems = (
        Published({**(yield from read_hash("handlers")).fields, **publications}),
        [],
    )
    for templates in users.values():
        try:
            published.with_on_failure(templates[0])
        except InvalidInput as error:
            problems.append(f"{plural(len(templates), 'handler')} cannot be enqueued: {error}")
    return problems
