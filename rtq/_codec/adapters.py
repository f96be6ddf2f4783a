"""Richer values to plain data and back, through pydantic. Only an annotation that needs this
imports it, since pydantic takes longer to import than all of rtq."""

from __future__ import annotations

import functools
import operator
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, Flag
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PydanticSchemaGenerationError,
    TypeAdapter,
    ValidationError,
    WrapValidator,
)
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails

from rtq._codec import hints, values
from rtq._codec.checks import Misfit
from rtq._codec.flattening import Comparison, Flattener, NeverStored
from rtq._codec.packing import Exact, Fields, Fitted, Flattened, Typed
from rtq._codec.rebuilding import Finisher, Path, validate
from rtq._core.errors import InvalidInput
from rtq._core.text import clip, describe

_PROBLEMS_SHOWN = 3
# What a validator raises at data of the wrong form. Any other error may pass, as an outage does.
_DATA_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_DECIMAL_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of")
_DECIMAL_SETTINGS = ("max_digits", "decimal_places", "allow_inf_nan")
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")


class _Form(NamedTuple):
    """One way to flatten a value."""

    mode: Literal["python", "json"]
    kind: type[Flattened] = Flattened
    exclude_unset: bool = False


# The first form that rebuilds to an equal value is used. Release 1.1 cannot read `Exact` ones.
_FORMS = (
    _Form("python"),  # This keeps bytes, as JSON cannot.
    _Form("json"),  # Some types can be dumped only in JSON mode.
    _Form("python", Exact),
    _Form("json", Exact),
    _Form("python", exclude_unset=True),  # A default need not be valid, as in `name: str = None`.
    _Form("python", Exact, exclude_unset=True),
)


def _as_same_container(value: Any, as_list: Callable[[Any], Any]) -> Any:
    made = as_list(value)
    return type(value)(made) if type(value) in (set, frozenset, tuple) else made


def _as_member(choices: tuple[Any, ...], value: Any) -> Any:
    members = (each for each in choices if isinstance(each, Enum) and each.value == value)
    return value if value in choices else next(members, value)


def _for_pydantic(hint: Any) -> Any:
    """The same hint, with the parts replaced that pydantic cannot rebuild from plain data."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if hint is bytearray:
        return Annotated[bytes, AfterValidator(bytearray)]
    if kind is Literal:
        has_members = any(isinstance(part, Enum) for part in parts)
        return Annotated[hint, BeforeValidator(partial(_as_member, parts))] if has_members else hint
    inner = tuple(map(_for_pydantic, parts))
    if kind is abc.Collection or kind is abc.Iterable:
        as_list = operator.getitem(list, inner or Any)  # type: ignore[call-overload]
        return Annotated[as_list, WrapValidator(_as_same_container)]
    if all(map(operator.is_, inner, parts)):
        return hint
    return (Union if kind in hints.UNIONS else kind)[inner]


def _everything_in(schema: Any) -> Iterator[Any]:
    """Each value in one of pydantic's core schemas."""
    seen, left = set(), [schema]
    while left:
        if not isinstance(each := left.pop(), dict | list | tuple):
            yield each
        elif id(each) not in seen:
            seen.add(id(each))
            left += each.values() if isinstance(each, dict) else each


def _words(error: ErrorDetails, *, discreet: bool) -> str:
    """Some of pydantic's messages go on to quote the value, and a validator's may say anything."""
    kind, words = error["type"], error["msg"]
    is_pydantics = "url" in error and kind not in ("value_error", "assertion_error")
    if kind == "union_tag_invalid":
        return "its tag is none of those allowed"
    if not is_pydantics and discreet:
        return "a validator refused it"
    return words.partition(", ")[0] if "parsing" in kind else words


def _as_read_back(label: str, value: object) -> Any:
    return values.decode(values.encode(label, value), typed=True)


def _copy(data: Any) -> Any:
    if type(data) in (dict, Fields):
        return {key: _copy(item) for key, item in data.items()}
    return type(data)(map(_copy, data)) if type(data) in (list, tuple) else data


def _without(data: Any, key: str, paths: list[Path]) -> Any:
    data = _copy(data)
    for path in paths:
        del functools.reduce(operator.getitem, path, data)[key]
    return data


class Adapter:
    def __init__(self, annotation: Any) -> None:
        try:
            self._adapter = TypeAdapter[Any](_for_pydantic(annotation))
            self._adapter.rebuild()
        except PydanticSchemaGenerationError:  # Its advice, to allow any type, would not help.
            raise Misfit("pydantic cannot rebuild that type; use a dataclass or a model") from None
        except Exception as error:
            words = clip(describe(error).partition("\n")[0], 200)
            raise Misfit(f"pydantic cannot rebuild that type ({words})") from None
        self._own_enums = hints.enums_in(annotation)
        parts = list(_everything_in(self._adapter.core_schema))
        kinds = {each if isinstance(each, type) else type(each) for each in parts}
        names = {each for each in parts if type(each) is str}
        self._enums = {each for each in kinds if issubclass(each, Enum)}
        self._has_secrets = any(hasattr(each, "get_secret_value") for each in kinds)
        self._has_typed_dicts = "typed-dict" in names
        self._has_early_validators = not names.isdisjoint(("function-before", "function-wrap"))

    def rebuild(
        self, stored: Any, *, keeps_ints: bool = False, whole: bool = False, discreet: bool = False
    ) -> Any:
        """With `whole`, a stored key that fills no field is a misfit. With `discreet`, a misfit
        leaves out what validators said, which may quote the value."""
        data = stored.data(self._enums) if isinstance(stored, Typed) else stored
        finish = Finisher(keeps_ints=keeps_ints, keeps_keys=self._has_typed_dicts)
        made = self._finished(data, finish, discreet=discreet)
        for (_, key), paths in finish.unknown.items() if whole else ():
            if not self._is_taken_up(data, key, paths):
                place = ".".join(map(str, (*paths[0], key)))
                raise Misfit(f"{clip(place, 200)}: this stored field no longer exists")
        if type(made) in (str, int) and isinstance(stored, Typed) and type(stored) is not Fitted:
            # For `SomeEnum | str`, pydantic picks str. But only an enum is stored as `Typed`.
            enums = (enum for enum in self._own_enums if issubclass(enum, type(made)))
            return next((each for enum in enums for each in enum if each == made), made)
        return made

    def _finished(self, data: Any, finish: Finisher, *, discreet: bool) -> Any:
        try:
            return finish(self._validate(data), data)
        except ValidationError as error:
            discreet |= self._has_secrets
            problems = [
                f"{'.'.join(map(str, each['loc']))}: {_words(each, discreet=discreet)}"
                for each in error.errors()[:_PROBLEMS_SHOWN]
            ]
            raise Misfit(
                clip("; ".join(each.removeprefix(": ") for each in problems), 500)
            ) from None
        except _DATA_ERRORS as error:
            raise Misfit(f"a validator raised {type(error).__name__}") from None

    def _validate(self, data: Any, **options: Any) -> Any:
        # A validator that sees the data first often changes it in place.
        return validate(
            self._adapter, _copy(data) if self._has_early_validators else data, **options
        )

    def _is_taken_up(self, data: Any, key: str, paths: list[Path]) -> bool:
        """Does a validator remove this key, or read it?"""
        try:
            self._validate(data, extra="forbid")
            return True
        except ValidationError as error:
            refused = (each["loc"][-1] for each in error.errors() if each["type"] in _UNKNOWN_KEY)
            if key not in refused:
                return True

        def outcome(data: Any) -> Any:
            made = self._validate(data)
            return self._adapter.dump_python(made, exclude_unset=True, warnings=False)

        with suppress(Exception):
            usual = outcome(data)
            if outcome(data) == usual:  # A random default would make the comparison useless.
                try:
                    return bool(outcome(_without(data, key, paths)) != usual)
                except _DATA_ERRORS:
                    return True
        return False

    def flatten(self, label: str, value: object, as_base: bool) -> Any:
        """What to store, so that `rebuild` gives the value as the annotation has it. With
        `as_base`, an instance of a subclass may come back as the annotated class."""
        try:
            if values.is_plain(value):
                return self._plain(label, value)
            try:
                return self._flattened(label, value, as_base)
            except NeverStored:
                raise
            except Misfit as misfit:  # It may need converting first, as a set does for a list.
                with suppress(Misfit):
                    return self._flattened(label, self.rebuild(value, keeps_ints=True), as_base)
                raise misfit from None
        except (Misfit, InvalidInput):
            raise
        except Exception as error:  # From a type's own code. A retry would only repeat the work.
            raise Misfit(f"its own code raised {type(error).__name__}") from None

    def _plain(self, label: str, value: object) -> Any:
        """Store plain data as given, unless the annotation marks a secret in it, ignores one of its
        keys, or adds a default that varies, such as an id. Then store the rebuilt value."""
        finish = Finisher(keeps_ints=True, keeps_keys=self._has_typed_dicts)
        made = self._finished(_as_read_back(label, value), finish, discreet=False)
        varies = made != value and made != self.rebuild(value, keeps_ints=True)
        if made is not None and (self._has_secrets or finish.unknown or varies):
            return self._flattened(label, made, as_base=False)
        return value

    def _flattened(self, label: str, value: object, as_base: bool) -> Flattened:
        misfits = []
        for form in _FORMS:
            try:
                return self._in_form(label, value, form, as_base)
            except NeverStored:
                raise
            except Misfit as misfit:
                misfits.append(misfit)
        raise misfits[0]

    def _in_form(self, label: str, value: object, form: _Form, as_base: bool) -> Flattened:
        if isinstance(value, Iterator):
            raise NeverStored(f"a {type(value).__name__} is never stored")
        is_exact = form.kind is Exact
        try:
            dumped = self._adapter.dump_python(
                value,
                mode=form.mode,
                by_alias=False,
                exclude_unset=form.exclude_unset,
                round_trip=True,
                warnings=False,
            )
            plain = Flattener(keeps_scalars=is_exact, keeps_shapes=is_exact)(dumped, value)
        except _DATA_ERRORS as error:
            raise Misfit(f"serializing it raised {type(error).__name__}") from None
        flat = form.kind(plain)
        back = self.rebuild(_as_read_back(label, flat), keeps_ints=True, whole=True)
        if difference := Comparison(as_base, self._enums).difference(value, back):
            raise Misfit(difference)
        return flat


class _Schemas(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Mark decimals. pydantic's schema looks like that of `float | str`, so any text fits."""
        rules = {name: str(schema[name]) for name in _DECIMAL_BOUNDS if name in schema}
        rules |= {name: schema[name] for name in _DECIMAL_SETTINGS if name in schema}
        marked = {"format": "decimal", "decimal": rules}
        return {"anyOf": [{"type": "number", **marked}, {"type": "string", **marked}]}

    def enum_schema(self, schema: Any) -> dict[str, Any]:
        if not issubclass(schema["cls"], Flag):
            return super().enum_schema(schema)
        flags = ", ".join(f"{each.value} ({each.name})" for each in schema["cls"])
        return {"type": "integer", "description": f"A sum of any of {flags}."}

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """Publish only numbers and booleans. A text default may be a key from the environment."""
        if isinstance(schema.get("default"), bool | int | float):
            return super().default_schema(schema)
        return self.generate_inner(schema["schema"])


def json_schemas(adapters: Mapping[str, Adapter]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The JSON Schema of each, and the `$defs` that those refer to."""
    schemas, shared = TypeAdapter.json_schemas(
        [(name, "validation", each._adapter) for name, each in adapters.items()],
        schema_generator=_Schemas,
    )
    return {name: schema for (name, _), schema in schemas.items()}, shared.get("$defs", {})
