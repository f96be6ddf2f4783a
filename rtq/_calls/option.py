"""What the declaration of a task option is made of. options.py has the declarations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from rtq._calls.option_kinds import Checked, Kind


class Bound(NamedTuple):
    """How an assistant's value for an option must compare with the handler's own."""

    words: str
    holds: Callable[[Any, Any], bool]
    """Takes the assistant's value and the handler's, as `Kind.load` returns them."""
    binds_by_default: bool = False
    """If the handler declares nothing, the option's default is the bound."""


AT_MOST = Bound("at most", lambda asked, own: Decimal(asked) <= Decimal(own), binds_by_default=True)
AT_LEAST = Bound("at least", lambda asked, own: asked >= own)
SAME = Bound("", lambda asked, own: asked == own, binds_by_default=True)
FREE = Bound("", lambda asked, own: True)
ALL_OF = Bound("all of", lambda asked, own: set(asked) >= set(own))
NONE_OF = Bound("none of", lambda asked, own: asked.keys().isdisjoint(own))
SAME_HANDLER = Bound("", lambda asked, own: asked[0] == own[0])
NO_LATER = Bound("at most", lambda asked, own: asked[0] == own[0] and asked[1] <= own[1])
NO_LIGHTER = Bound(
    "at least",
    lambda asked, own: all(n is None or n >= (own.get(name) or 1) for name, n in asked.items()),
)


@dataclass(frozen=True)
class Option:
    kind: Kind
    bound: Bound
    meaning: str
    _: KW_ONLY
    default: Any = None
    """As a user would write it. If it is None, passing None undoes a handler's value.

    Records leave their defaults out, so changing a default changes tasks that are stored already.
    """
    see: str = ""
    """Where in docs/ it is explained."""
    implied: Callable[[Checked], object] | None = None
    """The bound that a handler's other options imply, if the handler does not declare this one."""
    single: bool = False
    """It names or places one task, so a plan's `defaults` cannot have it."""
    name: str = ""
    """Filled in from the attribute of `Options`."""

    @property
    def field(self) -> str:
        """Its stored name."""
        return self.name + self.kind.suffix

    @cached_property
    def stored_default(self) -> Any:
        return self.load(self.store(self.default))

    @property
    def description(self) -> str:
        """Its meaning and its limits, in whole sentences."""
        limits = self.kind.limits
        return f"{self.meaning} {limits.capitalize()}." if limits else self.meaning

    def store(self, value: object, label: str = "") -> Checked:
        """Check a value. An error calls the option `label`, such as "--max-failures"."""
        if value is None and self.default is None:
            return self.kind.clear(self.field)
        return self.kind.store(self.field, label or self.name, value)

    def load(self, options: Checked) -> Any:
        return self.kind.load(self.field, options)
