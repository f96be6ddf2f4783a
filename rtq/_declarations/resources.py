"""Declared resources: which errors mean an outage, and the breaker's and limits' options."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict

from rtq._calls.calls import lines, signature_of
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.units import Duration
from rtq._declarations.matchers import Matchers, matching

Probe: TypeAlias = Callable[[], object] | Callable[[str], object]


class Limits(TypedDict, total=False):
    concurrency: int | None
    rate: str | None
    budget: str | None


class _Default(int):
    """Tells a default from the same number that an app states."""


DEFAULTS = {"threshold": 5, "cooldown_ms": 30_000, "max_cooldown_ms": 900_000}
"""By stored name. Declarations leave these out, and the Lua fills them in."""
DEFAULT_THRESHOLD: int = _Default(DEFAULTS["threshold"])
DEFAULT_PROBE_TIMEOUT = "10s"
# What `app.resource` gets for an option that is left out. For the other options, that is None.
_LEFT_OUT = {
    "threshold": DEFAULT_THRESHOLD,
    "probe_timeout": DEFAULT_PROBE_TIMEOUT,
    "stop_on_partition": False,
}


def _taking_a_name(probe: Any) -> Callable[[str], object]:
    """Wrap a probe function. It is passed the resource's name only if it requires an argument."""
    if callable(probe) and not (
        inspect.isgeneratorfunction(probe) or inspect.isasyncgenfunction(probe)
    ):
        if _accepts(probe):
            return lambda name: probe()
        if _accepts(probe, "name"):
            return lambda name: probe(name)
    raise units.refuse("probe", "a function of no arguments, or of the resource's name", probe)


def _accepts(function: Callable[..., object], *args: object) -> bool:
    try:
        signature_of(function).bind(*args)
    except TypeError:
        return False
    except ValueError:  # A built-in may have no signature.
        pass
    return True


def _cooldowns(cooldown: Duration | None, max_cooldown: Duration | None) -> dict[str, int]:
    """If only one is given, the other's default moves so that cooldown <= max_cooldown."""
    low = None if cooldown is None else units.positive_duration_ms("cooldown", cooldown)
    high = (
        None if max_cooldown is None else units.positive_duration_ms("max_cooldown", max_cooldown)
    )
    if low and high and low > high:
        raise units.refuse("cooldown", f"at most max_cooldown ({max_cooldown!r})", cooldown)
    if low and not high and low > DEFAULTS["max_cooldown_ms"]:
        high = low
    if high and not low and high < DEFAULTS["cooldown_ms"]:
        low = high
    return {name: ms for name, ms in (("cooldown_ms", low), ("max_cooldown_ms", high)) if ms}


def name_or_pattern(name: object) -> str:
    checked = units.name("a resource's name", name)
    if checked.count("*") > 1:
        raise InvalidInput(f"a resource pattern takes one '*', got {name!r}")
    return checked


def limit_fields(
    concurrency: object = None, rate: object = None, budget: object = None
) -> dict[str, int]:
    """The limits that are not None, by their stored names."""
    fields = {}
    if concurrency is not None:
        fields["concurrency"] = units.whole("concurrency", concurrency, 1, 1_000_000)
    if rate is not None:
        fields["rate"], fields["period_ms"] = units.rate("rate", rate)
    if budget is not None:
        millionths, period_ms = units.budget_per_period("budget", budget)
        if period_ms is None:
            fields["monthly_millionths"] = millionths
        else:
            fields["budget_millionths"], fields["budget_period_ms"] = millionths, period_ms
    return fields


class Resource:
    stated: dict[str, Any]
    """The options that the app has given, as it gave them."""

    def __init__(
        self,
        name: str,
        *,
        trips_on: Matchers | None,
        threshold: int | None,
        cooldown: Duration | None,
        max_cooldown: Duration | None,
        concurrency: int | None,
        rate: str | None,
        budget: str | None,
        probe: Probe | None,
        probe_timeout: Duration,
        stop_on_partition: bool,
    ) -> None:
        self.name = name_or_pattern(name)
        self.trips_on = matching("trips_on", trips_on)
        # Defaults are left out, so that they never overrule what another app states.
        fields = _cooldowns(cooldown, max_cooldown)
        if threshold is None:
            fields["threshold"] = 0
        elif threshold is not DEFAULT_THRESHOLD:
            fields["threshold"] = units.whole("threshold", threshold, 1, 1000)
        fields |= limit_fields(concurrency, rate, budget)
        self.probe = None if probe is None else _taking_a_name(probe)
        self.probe_timeout_ms = units.positive_duration_ms("probe_timeout", probe_timeout)
        if self.probe:
            fields["probe_timeout_ms"] = self.probe_timeout_ms
        if not isinstance(stop_on_partition, bool):
            raise units.refuse("stop_on_partition", "True or False", stop_on_partition)
        if stop_on_partition:
            fields["stop_on_partition"] = 1
        self.encoded = lines(fields)


def declare(declared: dict[str, Resource], name: str, options: dict[str, Any]) -> None:
    """Add to any earlier declaration of the name, since replacing it could drop a budget."""
    name = Resource(name, **options).name  # A bad value is reported before any conflict.
    earlier = declared[name].stated if name in declared else {}
    stated = {key: value for key, value in options.items() if value is not _LEFT_OUT.get(key)}
    for key, value in stated.items():
        if earlier.get(key, value) != value:
            raise InvalidInput(
                f"the resource {name!r} is already declared with {key}={earlier[key]!r}; state "
                f"its {key} in one place"
            )
    declared[name] = Resource(name, **options | earlier)
    declared[name].stated = earlier | stated


def covering(declared: Iterable[str], name: str) -> str | None:
    """The declaration that covers a name, chosen as in lua/scheduling/resources.lua."""
    return max(
        (each for each in declared if _matches(each, name)),
        key=lambda each: (each == name, len(each), each.find("*")),
        default=None,
    )


def _matches(pattern: str, name: str) -> bool:
    head, star, tail = pattern.partition("*")
    if not star:
        return name == head
    return len(name) >= len(head) + len(tail) and name.startswith(head) and name.endswith(tail)


def find(declared: Mapping[str, Resource], name: str) -> Resource | None:
    return declared.get(covering(declared, name) or "")
