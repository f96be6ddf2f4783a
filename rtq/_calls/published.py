"""What workers publish of their handlers, and the calls that are made from that alone."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from rtq._calls.calls import Call, Template
from rtq._calls.option_kinds import NO_ARGUMENTS, Checked
from rtq._calls.parameters import Parameter, Parameters
from rtq._calls.signatures import Signature
from rtq._codec import framing, values
from rtq._codec.hints import is_plainly_right
from rtq._codec.json_input import as_meant
from rtq._codec.places import ANYWHERE, SchemaPlace
from rtq._codec.values import Flattened, SenderKind, Typed
from rtq._core.errors import InvalidInput
from rtq._core.text import clip, storable, suggest

_MAX_DOC_CHARS = 4000
_MAX_SCHEMA_CHARS, _SMALL_SCHEMA_CHARS = 100_000, 500


@dataclass(frozen=True)
class HandlerInfo:
    name: str
    options: Checked
    """The options that it declares, under their stored names."""
    parameters: Parameters
    doc: str
    schema: dict[str, Any]
    """The JSON Schema of an object that has each argument by its parameter's name."""
    rebuilt: list[str]
    """The parameters whose values are converted, as from text to a UUID."""
    has_schema: bool = True
    """False if none was published, so that `schema` is a guess from the parameters."""

    @classmethod
    def decode(cls, name: str, publication: bytes) -> HandlerInfo:
        found = framing.unpack(publication)
        parameters = Parameters(name, found["parameters"])
        return cls(
            name,
            found["options"],
            parameters,
            found.get("doc", ""),
            json.loads(found["schema"]) if "schema" in found else _from_release_1_0(found),
            found.get("rebuilt", []),
            "schema" in found,
        )

    @property
    def queue(self) -> str:
        return Template(self.name, self.options).queue

    def schema_of(self, parameter: str) -> dict[str, Any]:
        found = next(each for each in self.parameters.listed if each.name == parameter)
        return _schema_of(found, self.schema)

    def require_fit(self, parameter: str, plain: object) -> None:
        from rtq._codec.schemas import problem_with

        if not self.is_default_none(parameter, plain) and (
            problem := problem_with(plain, self.schema_of(parameter))
        ):
            raise InvalidInput(f"the argument {parameter} of {self.name} does not fit: {problem}")

    def is_default_none(self, parameter: str, value: object) -> bool:
        """`day: date = None` takes None, though its annotation does not say so."""
        return value is None and self.schema_of(parameter).get("default", ...) is None


def _schema_of(parameter: Parameter, schema: dict[str, Any]) -> dict[str, Any]:
    """The schema of one argument that a parameter takes, complete in itself."""
    own = schema["properties"].get(parameter.name, schema.get("additionalProperties")) or {}
    own = own.get("items", {}) if parameter.kind == "VAR_POSITIONAL" else own
    return {**own, "$defs": schema.get("$defs", {})}


def _from_release_1_0(found: dict[str, Any]) -> dict[str, Any]:
    """It published no schema, but its rows say which parameters are text."""
    named = [row for row in found["parameters"] if not row[1].startswith("VAR_")]
    return {
        "type": "object",
        "properties": {
            name: {"type": "string"} if is_text else {} for name, _, _, is_text in named
        },
        "required": [name for name, _, is_required, _ in named if is_required],
    }


def _within_limit(schema: dict[str, Any]) -> str:
    """As JSON. If that is too long, the parameters that have large types take any value."""
    if len(whole := values.to_json(schema)) <= _MAX_SCHEMA_CHARS:
        return whole

    def if_small(own: object) -> object:
        encoded = values.to_json(own)
        return own if len(encoded) <= _SMALL_SCHEMA_CHARS and '"$ref"' not in encoded else {}

    properties = {name: if_small(own) for name, own in schema["properties"].items()}
    others = if_small(schema["additionalProperties"])
    return values.to_json(
        schema | {"properties": properties, "additionalProperties": others, "$defs": {}}
    )


def _doc(function: Callable[..., Any]) -> str:
    while isinstance(function, partial) and "__doc__" not in vars(function):
        function = function.func
    return inspect.cleandoc(function.__doc__ or "")


def publication(template: Template, signature: Signature, function: Callable[..., Any]) -> bytes:
    # The stored format ends each row with whether the parameter takes text. Release 1.1 reads that.
    rows = [
        (*each, SchemaPlace.of(_schema_of(each, signature.schema)).takes_text)
        for each in signature.parameters.listed
    ]
    return framing.pack(
        {
            "options": template.options,
            "parameters": rows,
            "doc": clip(storable(_doc(function)), _MAX_DOC_CHARS),
            "rebuilt": signature.rebuilt,
            "schema": _within_limit(signature.schema),
        }
    )


def _unannotated(value: object) -> object:
    if values.is_plain(value):
        return value
    if values.is_storable("an argument", value):
        return Typed(value)
    return values.flattened(value)


def encode_by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    """The arguments for a handler whose annotations are elsewhere."""
    with suppress(values.NotPlain):
        payload = values.encode_arguments(args, kwargs)
        if not values.is_guarded(payload):
            return payload
    named = {name: _unannotated(each) for name, each in kwargs.items()}
    return values.encode_arguments(tuple(map(_unannotated, args)), named)


def _typed(value: object) -> Typed:
    return value if isinstance(value, Typed) else Typed(value)


class Published:
    """Completes calls made by name: with the handler's options, and with marks on the arguments
    that its annotations are to convert."""

    def __init__(self, publications: Mapping[str, bytes]) -> None:
        self._publications = publications
        self._known: dict[str, HandlerInfo] = {}
        self.if_unknown = "start a worker that has it, or give a queue"
        """The advice for a name that is unknown, and like no other."""

    def __contains__(self, name: str) -> bool:
        return name in self._publications

    def __getitem__(self, name: str) -> HandlerInfo:
        if name not in self._known:
            self._known[name] = HandlerInfo.decode(name, self._publications[name])
        return self._known[name]

    def parameters(self, name: str) -> Parameters:
        return self[name].parameters if name in self else Parameters(name, [])

    def encode_written(
        self,
        name: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        read: Callable[[str, Any, SchemaPlace], Any] = as_meant,
    ) -> bytes:
        """The payload for arguments that a person or an assistant wrote.

        `read` gets each argument's label, its value, and what its parameter allows.
        """

        def convert(parameter: str, value: object) -> object:
            if not parameter:
                return read("an argument", value, ANYWHERE)
            place = SchemaPlace.of(self[name].schema_of(parameter))
            return read(f"the argument {parameter} of {name}", value, place)

        args, kwargs = self.parameters(name).each(convert, args, kwargs)
        return values.encode_arguments(tuple(args), kwargs)

    def has_all_for(self, template: Template) -> bool:
        """Includes the handler that a publication names as its `on_failure`."""
        names = template.unknown_handlers
        if template.by_name and template.name in self:
            names = [*names, *Template("", self[template.name].options).unknown_handlers]
        return all(name in self for name in names)

    def complete(self, call: Call[Any]) -> Call[Any]:
        template, payload = call._template, call._payload
        if not template.unknown_handlers:
            return call
        if template.by_name:
            template = self._with_declared_options(template)
            payload = self._marked(template.name, payload)
        return Call(self.with_on_failure(template), payload, call.id)

    def with_on_failure(self, template: Template) -> Template:
        """Complete an `on_failure` that is only a name."""
        if not ((on_failure := template.on_failure) and on_failure.by_name):
            return template
        if on_failure.name not in self and "queue" not in on_failure.options:
            fix = suggest(on_failure.name, self._publications) or "; start a worker that has it"
            raise InvalidInput(
                f"the on_failure of {template.name}, from its options or its app's defaults, is "
                f"{on_failure.name!r}, but no worker has published a handler of that name{fix}"
            )
        found = self._with_declared_options(on_failure)
        if any(each.is_required for each in self.parameters(found.name).listed):
            raise InvalidInput(f"on_failure {NO_ARGUMENTS}, but {found.name} needs some")
        return template.replacing({"on_failure": [found.name, found.options, False]})

    def _with_declared_options(self, own: Template) -> Template:
        if own.name in self:
            return Template(own.name, self[own.name].options).using(own.options)
        if "queue" in own.options:
            return Template(own.name, own.options)
        hint = suggest(own.name, self._publications)
        fix = hint or f"; {self.if_unknown}"
        raise InvalidInput(f"no worker has published a handler named {own.name!r}{fix}")

    def _marked(self, name: str, payload: bytes) -> bytes:
        if not payload:  # A plan's reader could not read the arguments.
            return payload
        args, kwargs = values.decode_arguments(payload, typed=True)
        if name in self:
            self[name].parameters.check(args, kwargs)
            args, kwargs = self[name].parameters.each(partial(_checked, self[name]), args, kwargs)
        else:  # The annotations are unknown, so any argument may need converting.
            args, kwargs = [*map(_typed, args)], {key: _typed(kwargs[key]) for key in kwargs}
        return values.encode_arguments(tuple(args), kwargs, SenderKind.BY_NAME)


def _checked(handler: HandlerInfo, parameter: str, value: object) -> object:
    if handler.is_default_none(parameter, value):
        return None
    typed, schema = _typed(value), handler.schema_of(parameter)
    if parameter not in handler.rebuilt:
        is_right = not handler.has_schema or is_plainly_right(typed.plain, schema)
        if isinstance(value, Flattened) or (typed is value and not is_right):
            raise InvalidInput(
                f"the argument {parameter} of {handler.name} takes only plain data, "
                "since no annotation would rebuild more"
            )
        if not is_right:
            handler.require_fit(parameter, value)
        return typed.plain
    from rtq._codec.schemas import as_described

    # Skip a model: it has validated itself, and the schema has its fields' aliases, not names.
    if not (typed is value and isinstance(typed.plain, dict | list)):
        handler.require_fit(parameter, typed.plain)
    return type(typed)(as_described(typed.plain, schema))
