"""Running one attempt, and saying how it ended."""

from __future__ import annotations

import asyncio
import inspect
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import Any, TypeAlias

from rtq._api import current
from rtq._api.app import App
from rtq._api.context import Context
from rtq._api.execution import Execution
from rtq._api.job import Host, Job
from rtq._attempts.endings import AttemptEnded
from rtq._attempts.messages import Channel
from rtq._attempts.reports import Report
from rtq._calls import calls
from rtq._codec import values
from rtq._codec.annotations import NoLongerFits
from rtq._codec.envelopes import MARK
from rtq._connections.ops import handler_of
from rtq._core.errors import InvalidInput
from rtq._replay import branches, conclusion
from rtq._replay.activity import Activity
from rtq._replay.cache import JournalCache
from rtq._replay.failures import reveal_causes
from rtq._runner import attempt_values, hooks, side_work
from rtq._runner.classify import BadValue, EndAttempt, classify
from rtq._runner.hooks import Returned
from rtq._wording.logs import FOR_THE_APP, log, running_task

RunAsync: TypeAlias = Callable[[Coroutine[Any, Any, Any]], Any]

_ANNOTATE = "annotate what the handler returns"
_NOTHING_TO_STORE = Report("completed", b"")


class Executor:
    """Runs attempts, for runners and for the sandbox. Inside the middleware, it decodes the
    arguments, calls the handler and encodes the result. Then it makes a report of the ending."""

    def __init__(
        self,
        app: App,
        channel: Channel,
        built_in: Mapping[str, Callable[..., Any]],
        build: str,
        **sandbox: Any,
    ) -> None:
        """`sandbox` has the fields of `Host` that only the sandbox sets."""
        self._handlers = app._registry.handlers
        self._middleware = app._registry.hooks.middleware
        self._built_in, self._client = built_in, app._client
        host = Host(channel, app._client, partial(classify, app._registry), build, JournalCache())
        self._host = host._replace(**sandbox)

    def run(self, job: Job, run_async: RunAsync = asyncio.run) -> Report:
        """Run an attempt that has the process to itself."""
        work = side_work.current()  # The sandbox has none.
        threads = work.older_threads if work else threading.enumerate()
        execution, name = self._enter(job, threads)
        context = current.active.get()
        current.alone = context, threads
        definition = self._handlers.get(name)
        result, error = b"", None
        try:
            if job.context or job.payload.startswith(MARK):
                is_async = bool(definition and definition.is_async)
                Activity(execution.origin.tree).run(
                    attempt_values.load(execution, is_async=is_async)
                )
            try:
                if definition and definition.is_async:
                    result = run_async(_on_own_loop(execution, self._acall(execution, name)))
                elif self._middleware and (definition or name == calls.COMMAND):
                    result = self._call_in_middleware(execution, name, run_async)
                else:
                    result = self._call(execution, name, run_async)
            except BaseException as raised:
                error = raised
            _exit_if_forked(execution, error)
            if execution.binding:
                error = conclusion.binding_error(execution.binding, error)
            journal = execution.journal
            if journal and (report := journal.activity.run(conclusion.conclude(journal, error))):
                report = _overruled(report, error)
            else:
                report = self._report(execution, result, error)
            if attempt_values.has_work(execution, report) and not _is_stopped(error):
                return Activity(execution.origin.tree).run(attempt_values.store(execution, report))
            return report
        except BaseException as raised:
            return self._report(execution, b"", raised)
        finally:
            current.alone, error = None, None
            _leave(execution)
            current.active.set(None)
            branches.origin.set(None)
            running_task.set(None)

    async def arun(self, job: Job) -> Report:
        """Run an attempt in an asyncio task of its own. `branches.watch` must have its loop."""
        execution, name = self._enter(job, None)
        result, error = b"", None
        try:
            if job.context or job.payload.startswith(MARK):
                loading = attempt_values.load(execution, is_async=True)
                await Activity(execution.origin.tree).arun(loading)
            try:
                result = await self._acall(execution, name)
            except BaseException as raised:
                error = raised
            _exit_if_forked(execution, error)
            if execution.binding:
                error = conclusion.binding_error(execution.binding, error)
            journal = execution.journal
            if journal and (
                report := await journal.activity.arun(conclusion.conclude(journal, error))
            ):
                report = _overruled(report, error)
            else:
                report = self._report(execution, result, error)
            if attempt_values.has_work(execution, report) and not _is_stopped(error):
                storing = attempt_values.store(execution, report)
                return await Activity(execution.origin.tree).arun(storing)
            return report
        except BaseException as raised:
            return self._report(execution, b"", raised)
        finally:
            error = None
            _leave(execution)

    def _enter(self, job: Job, threads: list[threading.Thread] | None) -> tuple[Execution, str]:
        execution, name = Execution(self._host, job, threads), handler_of(job.lane)
        current.active.set(Context(execution, self._client))
        branches.origin.set(execution.origin)
        running_task.set((job.id, name, job.attempt))
        return execution, name

    def _call_in_middleware(self, execution: Execution, name: str, run_async: RunAsync) -> bytes:
        with hooks.entered("middleware", self._middleware, current.active.get()) as returned:
            return self._call(execution, name, run_async, returned)

    def _call(
        self, execution: Execution, name: str, run_async: RunAsync, returned: Returned | None = None
    ) -> bytes:
        try:
            result = self._begin(execution, name)
            if inspect.isawaitable(result):
                result = run_async(_on_own_loop(execution, result))
            _exit_if_forked(execution, None)
            if returned:
                returned.value = result
            return self._encode(execution, name, result)
        except BaseException as error:
            _exit_if_forked(execution, error)
            self._log(execution, error)
            raise

    def _acall(self, execution: Execution, name: str) -> Awaitable[bytes]:
        if self._middleware and name in self._handlers:
            return self._acall_in_middleware(execution, name)
        return self._acall_handler(execution, name)

    async def _acall_in_middleware(self, execution: Execution, name: str) -> bytes:
        async with hooks.aentered("middleware", self._middleware, current.active.get()) as returned:
            return await self._acall_handler(execution, name, returned)

    async def _acall_handler(
        self, execution: Execution, name: str, returned: Returned | None = None
    ) -> bytes:
        try:
            result = self._begin(execution, name)
            result = await result if inspect.isawaitable(result) else result
            _exit_if_forked(execution, None)
            if returned:
                returned.value = result
            return self._encode(execution, name, result)
        except BaseException as error:
            _exit_if_forked(execution, error)
            self._log(execution, error)
            raise

    def _begin(self, execution: Execution, name: str) -> Any:
        definition = self._handlers.get(name)
        function = definition.function if definition else self._built_in.get(name)
        if function is None:
            raise EndAttempt("error", f"the app on disk no longer has {name!r}; restart the worker")
        decode = definition.signature.decode if definition else values.decode_arguments
        try:
            if execution.loaded_payload is None:
                args, kwargs = decode(execution.job.payload)
            else:
                args, kwargs = self._client.vault.within_limit(decode, execution.loaded_payload)
                execution.loaded_payload = None  # So that a large one is not held twice.
        except NoLongerFits:
            raise
        except InvalidInput as error:
            raise BadValue(error) from None
        return function(*args, **kwargs)

    def _encode(self, execution: Execution, name: str, result: object) -> bytes:
        if execution.binding and (caught := conclusion.binding_error(execution.binding, None)):
            raise caught  # Raised here so that the middleware sees it.
        if result is None or "drop" in execution.details:
            return b""
        vault, definition = self._client.vault, self._handlers.get(name)
        try:
            if not definition:
                return vault.within_limit(values.encode, "the result", result)
            encode = definition.signature.result.encode
            return vault.within_limit(encode, "the result", result, _ANNOTATE)
        except InvalidInput as error:
            raise BadValue(error) from None

    def _report(self, execution: Execution, result: bytes, error: BaseException | None) -> Report:
        if error is None:
            if execution.records:
                self._host.journals.forget(execution.job.id)
            if not (result or execution.followups) and execution.saved_state is None:
                return _NOTHING_TO_STORE
            followups = [*map(calls.to_plain, execution.followups)]
            return Report("completed", result, "", followups, execution.saved_state)
        if hooks.raised_by(error):
            self._log(execution, error)
        return self._host.classify(error, execution.job.lane)

    def _log(self, execution: Execution, error: BaseException) -> None:
        """Log a failure to the app's loggers, from inside the middleware and its traces."""
        reveal_causes(error)
        if execution.handler not in self._handlers or execution.outcome_of(error) != "error":
            return
        about = {
            "handler": execution.handler,
            "task_id": execution.job.id,
            "attempt": execution.job.attempt,
        }
        # The logger is made late, because the app's `dictConfig` disables those that exist.
        logger = logging.getLogger(FOR_THE_APP)
        logger.error(
            "%s failed (task %s, attempt %d)", *about.values(), exc_info=error, extra=about
        )


def _overruled(report: Report, error: BaseException | None) -> Report:
    """A suspension or a hold wins over a hook's error, which is then only logged."""
    if error and (hook := hooks.raised_by(error)):
        log.error("%s raised as the attempt ended", hook, exc_info=error)
    return report


def _is_stopped(error: BaseException | None) -> bool:
    return isinstance(error, AttemptEnded | asyncio.CancelledError)


async def _on_own_loop(execution: Execution, handler: Awaitable[Any]) -> Any:
    branches.watch(asyncio.get_running_loop())
    execution.origin.move_here()
    error = None
    try:
        return await handler
    except BaseException as raised:
        error = raised
        raise
    finally:
        if journal := execution.journal:  # Its steps in flight need the loop.
            await journal.activity.arun(conclusion.close(journal, error))
        error = None  # Its traceback would keep this frame, and itself, alive.


def _leave(execution: Execution) -> None:
    execution.is_over = execution.origin.is_over = True
    if execution.uploads:
        execution.uploads.is_closed = True
    execution.binding.clear()  # Their tracebacks would keep the handler's locals alive.


def _exit_if_forked(execution: Execution, error: BaseException | None) -> None:
    """The child of a handler that forked ends here, as it would at the end of a script."""
    if os.getpid() != execution.pid:
        code = error.code if isinstance(error, SystemExit) else error
        os._exit(code if isinstance(code, int) else int(code is not None))
