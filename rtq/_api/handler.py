"""A function that can be enqueued."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack, overload

from rtq._api.client import Client
from rtq._api.task import Task
from rtq._calls.calls import Call, Template
from rtq._calls.options import Options
from rtq._core.errors import InvalidState
from rtq._core.text import no_attribute

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")

Encoder = Callable[[tuple[Any, ...], dict[str, Any]], bytes]

_INSTEAD = {
    **dict.fromkeys(["delay", "send", "kiq"], ".enqueue(...)"),
    "apply_async": ".using(...).enqueue(...)",
    **dict.fromkeys(["s", "si"], ".prepare(...)"),
}


class Handler(Generic[P, R_co]):
    """What `@app.task` makes of a function. Calling it is still a plain local call.

    `prepare` and `enqueue` raise `InvalidInput`, and write nothing, if the arguments do not fit
    the function or cannot be stored. For an `async def`, the task's result is the awaited value.
    """

    def __init__(
        self,
        client: Client,
        template: Template,
        encode: Encoder,
        function: Callable[P, R_co] | None,
    ) -> None:
        if function:
            functools.update_wrapper(self, function, updated=())
        self._client = client
        self._template = template
        self._encode = encode
        self._function = function

    @property
    def name(self) -> str:
        return self._template.name

    def __repr__(self) -> str:
        return f"<Handler {self.name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A handler goes to a process pool as a function does, by its name."""
        if (function := self._function) is None:
            raise TypeError(f"the code of {self.name!r} is not in this process; enqueue it")
        name = getattr(function, "__qualname__", "")
        named = getattr(sys.modules.get(function.__module__), name, None)
        if named is self:
            return name
        # The name may belong to the handler that this one was made from, as by `using`.
        is_original = getattr(named, "_function", None) is function
        return functools.partial, (named if is_original else function,)

    def __copy__(self) -> Handler[P, R_co]:
        return self.using()

    def __deepcopy__(self, memo: object) -> Handler[P, R_co]:
        return self.using()

    if not TYPE_CHECKING:  # Otherwise type checkers would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            raise no_attribute(self, name, _INSTEAD)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        if self._function is None:
            raise InvalidState(f"the code of {self.name!r} is not in this process; enqueue it")
        return self._function(*args, **kwargs)

    def using(self, **options: Unpack[Options]) -> Handler[P, R_co]:
        """The same handler with other options. `needs` and `headers` add; the rest replace."""
        template = self._template.using(self._client.registry.checked(options))
        return Handler(self._client, template, self._encode, self._function)

    @overload
    def prepare(
        self: Handler[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Call[T]: ...
    @overload
    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R_co]: ...
    def prepare(self, /, *args: Any, **kwargs: Any) -> Call[Any]:
        """A call for `app.enqueue_many`, `ctx.then` or `app.schedule`. Nothing is sent yet."""
        if (vault := self._client.vault).blobs:
            return Call(self._template, vault.within_limit(self._encode, args, kwargs))
        return Call(self._template, self._encode(args, kwargs))

    @overload
    def enqueue(
        self: Handler[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Task[T]: ...
    @overload
    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Task[R_co]: ...
    def enqueue(self, /, *args: Any, **kwargs: Any) -> Task[Any]:
        """Store a task. Raises `Unavailable`, `RedisFull`, or `TaskNotFound` for a parent."""
        (id,) = self._client.link.run(self._client.enqueue([self.prepare(*args, **kwargs)]))
        return Task(self._client, id)

    @overload
    async def aenqueue(
        self: Handler[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Task[T]: ...
    @overload
    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Task[R_co]: ...
    async def aenqueue(self, /, *args: Any, **kwargs: Any) -> Task[Any]:
        (id,) = await self._client.link.arun(self._client.enqueue([self.prepare(*args, **kwargs)]))
        return Task(self._client, id)
