"""A backend for `django.tasks`. Each Django task is a handler, named by its module path."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ParamSpec, TypeVar

from django.apps import apps
from django.tasks import task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task, TaskResult, TaskResultStatus
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished
from django.utils import timezone
from django.utils.module_loading import autodiscover_modules, import_string

from rtq._api.app import App
from rtq._api.handler import Handler
from rtq._api.hooks import KilledAttempt
from rtq._api.registry import Definition
from rtq._calls.calls import Call
from rtq._core.errors import InvalidInput, Misconfigured, TaskNotFound
from rtq._models.tasks import State, TaskInfo
from rtq.contrib.django._handlers import function_for
from rtq.contrib.django._results import (
    BACKEND,
    RUN_AFTER,
    AnyResult,
    AnyTask,
    result_of,
    set_fields,
)

P = ParamSpec("P")
R = TypeVar("R")

_declared: dict[str, AnyTask] = {}
"""By module path. A name from Redis is looked up here, and never imported."""

_lock = threading.Lock()  # Django makes a backend for each thread.


class Backend(BaseTaskBackend):
    """In `OPTIONS`, "app" is the dotted path of an `rtq.App`. The others are options for all of
    the backend's tasks, such as "max_failures" and "timeout"."""

    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: AnyTask) -> None:
        super().validate_task(task)
        _declared.setdefault(task.module_path, task)  # Keep the original. `using` validates copies.

    def enqueue(
        self, task: Task[P, R], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> TaskResult[P, R]:
        call, result = self._prepare(task, args, kwargs)
        (stored,) = self._app.enqueue_many([call])
        set_fields(result, id=stored.id, enqueued_at=timezone.now())
        task_enqueued.send(type(self), task_result=result)
        return result

    async def aenqueue(
        self, task: Task[P, R], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> TaskResult[P, R]:
        call, result = self._prepare(task, args, kwargs)
        (stored,) = await self._app.aenqueue_many([call])
        set_fields(result, id=stored.id, enqueued_at=timezone.now())
        await task_enqueued.asend(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> AnyResult:
        try:
            info = self._app.get(result_id).info()
        except (TaskNotFound, InvalidInput):
            raise TaskResultDoesNotExist(result_id) from None
        return _result(self.alias, info)

    @cached_property
    def _app(self) -> App:
        """Imported at first use, since the app's module may itself import the tasks."""
        path = self.options.get("app")
        app = import_string(path) if isinstance(path, str) else None
        if not isinstance(app, App):
            raise Misconfigured(
                f'TASKS["{self.alias}"]["OPTIONS"]["app"] must be the dotted path of an rtq.App, '
                f'such as "project.queue.app", got {path!r}'
            )
        return app

    def _prepare(
        self, task: Task[P, R], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Call[Any], TaskResult[P, R]]:
        self.validate_task(task)
        result = TaskResult(
            task=task,
            id="",
            status=TaskResultStatus.READY,
            enqueued_at=None,
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=list(args),
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        encode = self._declare(_declared[task.module_path]).signature.encode
        # Leave out the declared handler's options, which may be another backend's.
        template = self._app._registry.template(task.module_path, {})
        bare = Handler[..., object](self._app._client, template, encode, None)
        handler = bare.using(**self._options_of(task)).using(headers={BACKEND: self.alias})
        if when := task.run_after:
            moment = when if timezone.is_aware(when) else timezone.make_aware(when)
            handler = handler.using(not_before=moment, headers={RUN_AFTER: when.isoformat()})
        return handler.prepare(*result.args, **result.kwargs), result

    def _options_of(self, task: AnyTask) -> dict[str, Any]:
        shared = {name: value for name, value in self.options.items() if name != "app"}
        return shared | {"queue": task.queue_name, "priority": int(task.priority)}

    def _declare(self, task: AnyTask) -> Definition:
        app, name = self._app, task.module_path
        with _lock:
            if name not in app._registry.handlers:
                function = function_for(task, type(self), partial(_result, self.alias))
                app.task(function, name=name, **self._options_of(task))
        return app._registry.handlers[name]

    def _finish_killed(self, attempt: KilledAttempt) -> None:
        """Send `task_finished` for a task whose last attempt was killed before it could."""
        if attempt.name in _declared:
            with suppress(TaskNotFound):
                info = self._app.get(attempt.id).info()
                if info.state == State.FAILED and info.attempts[-1].number == attempt.attempt:
                    task_finished.send_robust(type(self), task_result=_result(self.alias, info))


def declare_tasks(app: App) -> None:
    """Give an app the handlers of the Django tasks that have been imported."""
    everyone = (task_backends[alias] for alias in task_backends)
    backends = {b.alias: b for b in everyone if isinstance(b, Backend) and b._app is app}
    if not backends:
        return
    first = next(iter(backends.values()))
    _note_tasks_of_other_backends()
    for task in list(_declared.values()):
        backends.get(task.backend, first)._declare(task)
    if first._finish_killed not in app._registry.hooks.on_killed:
        app._registry.hooks.on_killed.append(first._finish_killed)


def _note_tasks_of_other_backends() -> None:
    """`using(backend=...)` may send another backend's task to this one."""
    for config in apps.get_app_configs():
        for each in getattr(sys.modules.get(f"{config.name}.tasks"), "__dict__", {}).values():
            if issubclass(type(each), Task):  # `isinstance` would evaluate a lazy object.
                _declared.setdefault(each.module_path, each)


def _result(alias: str, info: TaskInfo) -> AnyResult:
    if info.name not in _declared:
        autodiscover_modules("tasks")
        _note_tasks_of_other_backends()
    if not (task := _declared.get(info.name)):
        raise TaskResultDoesNotExist(f"task {info.id} is of no Django task that is declared here")
    return result_of(task, alias, info)
