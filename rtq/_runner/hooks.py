"""Running a middleware or a lifespan: a generator that yields once."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress

from rtq._api.hooks import Hook, name_of


def raised_by(error: BaseException) -> str | None:
    """Names the hook that raised an error, if one did, as in "the middleware timing"."""
    found: str | None = vars(error).get("_rtq_hook")
    return found


class Returned:
    """The executor puts the handler's result here. Each middleware gets it from its `yield`."""

    value: object = None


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
def _around(kind: str, hook: Hook, returned: Returned, *args: object) -> Iterator[None]:
    with _ErrorGuard(kind, hook) as guard:
        generator = hook(*args)
        with ExitStack() as on_error:
            on_error.enter_context(contextmanager(lambda: generator)())
            try:
                yield
            except BaseException as error:
                guard.error = error
                raise
            # `contextmanager` throws an error into the generator, but cannot send it a result.
            on_error.pop_all()
        with suppress(StopIteration):
            generator.send(returned.value)
            generator.close()
            raise RuntimeError("generator didn't stop")


@asynccontextmanager
async def _aaround(kind: str, hook: Hook, returned: Returned, *args: object) -> AsyncIterator[None]:
    with _ErrorGuard(kind, hook) as guard:
        generator = hook(*args)
        async with AsyncExitStack() as on_error:
            await on_error.enter_async_context(asynccontextmanager(lambda: generator)())
            try:
                yield
            except BaseException as error:
                guard.error = error
                raise
            on_error.pop_all()
        with suppress(StopAsyncIteration):
            await generator.asend(returned.value)
            await generator.aclose()
            raise RuntimeError("generator didn't stop")


@contextmanager
def entered(kind: str, hooks: Sequence[Hook], *args: object) -> Iterator[Returned]:
    """Enter the hooks that are not async. The first is the outermost."""
    returned = Returned()
    with ExitStack() as stack:
        for hook in filter(inspect.isgeneratorfunction, hooks):
            stack.enter_context(_around(kind, hook, returned, *args))
        yield returned


@asynccontextmanager
async def aentered(kind: str, hooks: Sequence[Hook], *args: object) -> AsyncIterator[Returned]:
    """Enter all the hooks. The first is the outermost."""
    returned = Returned()
    async with AsyncExitStack() as stack:
        for hook in hooks:
            if inspect.isasyncgenfunction(hook):
                await stack.enter_async_context(_aaround(kind, hook, returned, *args))
            else:
                stack.enter_context(_around(kind, hook, returned, *args))
        yield returned
