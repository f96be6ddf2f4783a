"""Running a middleware or a lifespan: a generator that yields once."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager

from rtq._api.hooks import Hook, name_of


def raised_by(error: BaseException) -> str | None:
    """Names the hook that raised an error, if one did, as in "the middleware timing"."""
    found: str | None = vars(error).get("_rtq_hook")
    return found


class _ErrorGuard:
    """Remembers the error that is raised at a hook's `yield`, and raises it again if the hook
    swallows it. Otherwise a forgotten `raise` would turn a failure into a result."""

    def __init__(self, kind: str, hook: Hook) -> None:
        self._label = f"the {kind} {name_of(hook)}"
        self.error: BaseException | None = None

    def __enter__(self) -> _ErrorGuard:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None and self.error:
                raise self.error
            if error is not None and error is not self.error:
                vars(error).setdefault("_rtq_hook", self._label)
        finally:
            self.error = None  # Its traceback would keep the handler's locals alive.


@contextmanager
def _around(kind: str, hook: Hook, *args: object) -> Iterator[None]:
    with _ErrorGuard(kind, hook) as guard, contextmanager(hook)(*args):
        try:
            yield
        except BaseException as error:
            guard.error = error
            raise


@asynccontextmanager
async def _aaround(kind: str, hook: Hook, *args: object) -> AsyncIterator[None]:
    with _ErrorGuard(kind, hook) as guard:
        async with asynccontextmanager(hook)(*args):
            try:
                yield
            except BaseException as error:
                guard.error = error
                raise


@contextmanager
def entered(kind: str, hooks: Sequence[Hook], *args: object) -> Iterator[None]:
    """Enter the hooks that are not async. The first is the outermost."""
    with ExitStack() as stack:
        for hook in filter(inspect.isgeneratorfunction, hooks):
            stack.enter_context(_around(kind, hook, *args))
        yield


@asynccontextmanager
async def aentered(kind: str, hooks: Sequence[Hook], *args: object) -> AsyncIterator[None]:
    """Enter all the hooks. The first is the outermost."""
    async with AsyncExitStack() as stack:
        for hook in hooks:
            if inspect.isasyncgenfunction(hook):
                await stack.enter_async_context(_aaround(kind, hook, *args))
            else:
                stack.enter_context(_around(kind, hook, *args))
        yield
