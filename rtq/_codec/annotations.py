"""An annotation, applied to a value as it is stored and again as it is read back.

A value that is plain data is stored as it was given. Any other is `Flattened`, and only if its
annotation rebuilds it to the same value.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rtq._codec import checks, hints, values
from rtq._codec.checks import Misfit
from rtq._codec.packing import Fitted, Flattened, Typed, as_fitted
from rtq._core.errors import InvalidInput
from rtq._core.text import clip, describe

if TYPE_CHECKING:
    from rtq._codec.adapters import Adapter


class NoLongerFits(InvalidInput):
    """A value fitted its annotation when it was stored, and the annotation has changed since."""


def _is_made_of_members(value: object, plain: object) -> bool:
    """Does `value` equal `plain`, once each enum member in it is replaced by its value?"""
    if isinstance(value, Enum):
        return bool(value.value == plain)
    if type(value) is list and type(plain) is list and len(value) == len(plain):
        return all(map(_is_made_of_members, value, plain))
    if type(value) is dict and type(plain) is dict:
        return _is_made_of_members([*value, *value.values()], [*plain, *plain.values()])
    return type(value) is type(plain) and value == plain


@hints.cached_by_hint
def _adapter_for(hint: Any) -> Adapter | str:
    from rtq._codec.adapters import Adapter

    try:
        return Adapter(hint)
    except Misfit as misfit:
        return str(misfit)


class Annotation:
    """`owner` is the function that it is written on. Names in it are looked up at first use."""

    def __init__(self, written: Any, owner: Callable[..., Any] | None = None) -> None:
        self._written, self._owner = written, owner
        self._unknown = ""

    def __str__(self) -> str:
        written = self._written
        return clip(written if isinstance(written, str) else inspect.formatannotation(written), 100)

    @cached_property
    def _hint(self) -> Any:
        try:
            return hints.resolve(self._written, self._owner)
        except Exception as error:  # It may name what only a type checker imports.
            self._unknown = describe(error)
            return Any

    def detached(self) -> Annotation:
        """Look its names up now, so that keeping it does not keep its function alive."""
        _ = self._hint
        self._owner = None
        return self

    @cached_property
    def plain_schema(self) -> dict[str, Any] | None:
        """Its JSON Schema, or None if its values are not all plain data."""
        try:
            return hints.plain_schema(self._hint)
        except hints.NotSimple:
            return None

    @cached_property
    def check(self) -> hints.Check | None:
        """A quick test that a value fits as it is. None if only pydantic can tell."""
        try:
            return hints.check_for(self._hint)
        except hints.NotSimple:
            return None

    @cached_property
    def adapter(self) -> Adapter | str:
        """Its pydantic adapter, or the reason why it has none."""
        hint = self._hint
        return f"it cannot be found ({self._unknown})" if self._unknown else _adapter_for(hint)

    @property
    def problem(self) -> str:
        """Why it cannot be applied, if it cannot."""
        if self.check and not self._unknown:
            return ""
        return self.adapter if isinstance(self.adapter, str) else ""

    def flatten(self, label: str, value: object, *, as_base: bool = False) -> object:
        """What to store. A value that cannot be flattened is returned, for `values` to refuse."""
        if self.check is hints.anything:
            return value
        is_storable = values.is_storable(label, value)
        if is_storable and self.check and self.check(value):
            return value
        if isinstance(self.adapter, str):
            if is_storable:
                return value
            raise InvalidInput(f"{label} cannot be stored as {self}: {self.adapter}")
        try:
            return self.adapter.flatten(label, value, as_base)
        except Misfit as misfit:
            if is_storable:
                raise InvalidInput(f"{label} does not fit {self}: {misfit}") from None
            if self.plain_schema is not None:
                return value
            raise InvalidInput(f"{label} cannot be stored as {self}: {misfit}") from None

    def rebuild(
        self, label: str, stored: object, *, fitted: bool = False, whole: bool = False
    ) -> Any:
        """The value as the annotation has it.

        `fitted` says that it fitted when it was stored. A misfit then raises `NoLongerFits`. With
        `whole`, a stored field that the model no longer has is a misfit too.
        """
        data = stored.data() if self.check and isinstance(stored, Typed) else stored
        if self.check and self.check(data):
            return data
        return self._convert(label, stored, fitted=fitted, whole=whole, keeps_ints=True)

    def convert(self, label: str, stored: object) -> Any:
        """Rebuild with pydantic's own conversions, such as an int to a float. Release 1.1 did so,
        and a replay of its tasks must pass the same values to their later steps."""
        return self._convert(label, stored, fitted=False, whole=False, keeps_ints=False)

    def _convert(
        self, label: str, stored: object, *, fitted: bool, whole: bool, keeps_ints: bool
    ) -> Any:
        if isinstance(self.adapter, str):
            if fitted and isinstance(stored, Flattened):
                raise NoLongerFits(f"{label} no longer fits {self}: pydantic cannot rebuild it")
            return stored.data() if isinstance(stored, Typed) else stored
        try:
            return self.adapter.rebuild(stored, keeps_ints=keeps_ints, whole=whole, discreet=fitted)
        except Misfit as misfit:
            if fitted:
                raise NoLongerFits(f"{label} no longer fits {self}: {misfit}") from None
            raise InvalidInput(f"{label} does not fit {self}: {misfit}") from None

    def with_members(self, plain: object) -> Any:
        """An enum's members in place of their values. Any other value stays as it is."""
        with suppress(Exception):  # A validator may raise anything.
            if hints.enums_in(self._hint):
                converted = self.convert("", plain)
                return converted if _is_made_of_members(converted, plain) else plain
        return plain

    def advice(self, how: str) -> str:
        """The end of the error for a value that cannot be stored. `how` says how to annotate it."""
        if self.plain_schema is not None and self._unknown:
            return f"; or let the annotation {self} be found as the code runs ({self._unknown})"
        return f"; or, to have it rebuilt, {how}"

    def encode(self, label: str, result: object, how: str, *, as_base: bool = False) -> bytes:
        """Encode a result. `how` says how to annotate it, for the error if it cannot be stored.

        A result has been paid for, so plain data is stored even if it does not fit. It is then not
        marked as `Fitted`.
        """
        try:
            packed = checks.pack(label, result)
        except values.NotPlain as error:
            stored = self.flatten(label, result, as_base=as_base)
            if stored is result:
                raise InvalidInput(f"{error}{self.advice(how)}") from None
            return checks.pack(label, stored)
        if self.check and self.check(result):
            stored = result
        elif (self.check and result is None) or isinstance(self.adapter, str):
            return packed
        else:
            try:
                stored = self.flatten(label, result, as_base=as_base)
            except InvalidInput:
                return packed
        if stored is result and len(packed) <= checks.HUGE_BYTES:
            return as_fitted(packed)
        del packed  # Packing it again is better than holding several copies of a large value.
        try:
            return checks.pack(label, Fitted(result) if stored is result else stored)
        except InvalidInput:
            return checks.pack(label, result)

    def rebuild_result(self, label: str, stored: object, *, whole: bool = True) -> Any:
        """Rebuild what `encode` stored, once it is decoded with `typed=True`."""
        if isinstance(stored, Fitted | Flattened):
            return self.rebuild(label, stored, fitted=True, whole=whole)
        if isinstance(stored, Typed) and self.check is not hints.anything:  # See `convert`.
            return self._convert(label, stored, fitted=True, whole=whole, keeps_ints=False)
        return stored.plain if isinstance(stored, Typed) else stored
