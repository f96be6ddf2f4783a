"""Running a middleware or a lifespan: a generator that yields once, around something."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager

from rtq._api.hooks import Hook, name_of


def raised_by(error: BaseException) -> str | None:
    """The hook that raised an error, as in "the middleware timing"."""
    found: str | None = vars(error).get("_rtq_hook")
    return found


class _Passing:
    """Holds what is raised inside a hook's `yield`. The hook may replace it, but not swallow it:
    a forgotten `raise` would otherwise turn failures into results."""

    def __init__(self, kind: str, hook: Hook) -> None:
        self._label = f"the {kind} {name_of(hook)}"
        self.error: BaseException | None = None

    def __enter__(self) -> _Passing:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None and self.error:
                raise self.error
            if error is not None and error is not self.error:
                vars(error).setdefault("_rtq_hook", self._label)
        finally:
            self.error = None  # Or its traceback would keep the handler's locals alive.


@contextmanager
def _around(kind: str, hook: Hook, *args: object) -> Iterator[None]:
    with _Passing(kind, hook) as passing, contextmanager(hook)(*args):
        try:
            yield
        except BaseException as error:
            passing.error = error
            raise


@asynccontextmanager
async def _aaround(kind: str, hook: Hook, *args: object) -> AsyncIterator[None]:
    with _Passing(kind, hook) as passing:
        async with asynccontextmanager(hook)(*args):
            try:
                yield
            except BaseException as error:
                passing.error = error
                raise


@contextmanager
def entered(kind: str, hooks: Sequence[Hook], *args: object) -> Iterator[None]:
    """Inside the plain hooks, the first outermost."""
    with ExitStack() as stack:
        for hook in filter(inspect.isgeneratorfunction, hooks):
            stack.enter_context(_around(kind, hook, *args))
        yield


@asynccontextmanager
async def aentered(kind: str, hooks: Sequence[Hook], *args: object) -> AsyncIterator[None]:
    """Inside all the hooks, the first outermost."""
    async with AsyncExitStack() as stack:
        for hook in hooks:
            if inspect.isasyncgenfunction(hook):
                await stack.enter_async_context(_aaround(kind, hook, *args))
            else:
                stack.enter_context(_around(kind, hook, *args))
        yield
