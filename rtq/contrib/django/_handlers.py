"""The handler that runs a Django task, and sends its signals."""

from __future__ import annotations

import asyncio
import inspect
import traceback
from collections.abc import Callable
from typing import Any, TypeAlias

from django.tasks.base import TaskContext, TaskError, TaskResultStatus
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from rtq._api.context import Context
from rtq._api.current_context import current
from rtq._attempts import reads
from rtq._calls.calls import signature_of
from rtq._core.errors import Unstorable, path_of
from rtq._models.tasks import TaskInfo
from rtq._replay.downloads import with_values
from rtq._store.rows import task_info
from rtq.contrib.django._results import AnyResult, AnyTask, set_fields

_ResultOf: TypeAlias = Callable[[TaskInfo], AnyResult]


def function_for(task: AnyTask, sender: type, result_of: _ResultOf) -> Callable[..., Any]:
    """The handler for a Django task. An error in a signal's receiver is only logged."""

    def run(*args: Any, **kwargs: Any) -> Any:
        ctx = current()
        result = result_of(_read_info(ctx))
        task_started.send_robust(sender, task_result=result)
        try:
            value = _succeed(result, _call(result, args, kwargs))
        except BaseException as error:
            if _fails_for_good(ctx, error):
                task_finished.send_robust(sender, task_result=_failed(result, error))
            raise
        task_finished.send_robust(sender, task_result=result)
        return value

    async def arun(*args: Any, **kwargs: Any) -> Any:
        ctx = current()
        result = result_of(await asyncio.to_thread(_read_info, ctx))
        await task_started.asend_robust(sender, task_result=result)
        try:
            value = _succeed(result, await _call(result, args, kwargs))
        except BaseException as error:
            if _fails_for_good(ctx, error):
                await task_finished.asend_robust(sender, task_result=_failed(result, error))
            raise
        await task_finished.asend_robust(sender, task_result=result)
        return value

    function = arun if inspect.iscoroutinefunction(task.func) else run
    function.__module__, function.__doc__ = task.func.__module__, task.func.__doc__
    vars(function)["__signature__"] = _signature(task)
    return function


def _signature(task: AnyTask) -> inspect.Signature:
    """Without annotations, since Django promises a task its arguments as JSON gives them."""
    parameters = list(signature_of(task.func).parameters.values())[task.takes_context :]
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def _read_info(ctx: Context) -> TaskInfo:
    """Read through the worker, which waits for Redis during an outage instead of raising."""
    (row,) = ctx._execution.read(reads.ReadTasks([ctx.id]))
    return task_info(with_values(row, ctx._client.vault))


def _call(result: AnyResult, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    context = [TaskContext(task_result=result)] if result.task.takes_context else []
    return result.task.func(*context, *args, **kwargs)


def _succeed(result: AnyResult, returned: object) -> Any:
    try:
        value = normalize_json(returned)
    except (TypeError, ValueError) as error:
        raise Unstorable(f"a Django task must return what JSON can hold: {error}") from None
    status = TaskResultStatus.SUCCESSFUL
    set_fields(result, status=status, finished_at=timezone.now(), _return_value=value)
    return value


def _fails_for_good(ctx: Context, error: BaseException) -> bool:
    execution = ctx._execution
    if execution.outcome_of(error) != "error":
        return False
    report = execution.host.classify(error, execution.job.lane)
    is_fatal = "fatal 1" in report.fields.split("\n")
    return is_fatal or ctx.failures + 1 >= ctx.max_failures


def _failed(result: AnyResult, error: BaseException) -> AnyResult:
    path, lines = path_of(type(error)), traceback.format_exception(error)
    result.errors.append(TaskError(exception_class_path=path, traceback="".join(lines)))
    set_fields(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
    return result
