"""`python -m rtq._runner MAIN_FD ANSWERS_FD`, as a worker starts it."""

from __future__ import annotations

import io
import os
import socket
import sys
import traceback
from contextlib import suppress
from functools import partial
from typing import Any

from rtq._api.app import App
from rtq._api.hooks import Hooks, KilledAttempt, name_of
from rtq._calls.calls import CHORES, COMMAND, PROBE
from rtq._core.errors import InvalidInput
from rtq._core.text import describe, storable
from rtq._declarations.manifest import ON_KILLED
from rtq._runner import (
    app_code,
    builds,
    check_mode,
    hooks,
    interruption,
    memory,
    messages,
    side_work,
)
from rtq._runner.async_mode import AsyncRunner
from rtq._runner.baseline import Baseline
from rtq._runner.capture import capturing
from rtq._runner.command import run_command
from rtq._runner.execute import Executor
from rtq._runner.lifespans import Lifespans
from rtq._runner.loader import app_in, load_module
from rtq._runner.loop import Loop
from rtq._runner.messages import LoadApp
from rtq._runner.pipe import Pipe
from rtq._runner.process_mode import ProcessRunner
from rtq._wording import logs


def _threads(settings: LoadApp) -> int:
    """The default pool's size: one thread for each slot, plus asyncio's usual number."""
    return settings.concurrency + min(32, (os.cpu_count() or 1) + 4)


def _load(settings: LoadApp) -> tuple[App, str, bool]:
    """The app, its build, and whether importing it used Redis. The worker's flags win."""
    overrides = {"RTQ_URL": settings.url, "RTQ_NAMESPACE": settings.namespace}
    os.environ.update({name: value for name, value in overrides.items() if value})
    module = load_module(settings.app) if settings.app else None
    app = app_in(module, settings.app or "") if module else App()
    app._registry.started_with = module.__name__ if module else COMMAND
    used_redis = "link" in vars(app._client)
    app._client.point_at(settings.url or app._client.url, settings.namespace or app.namespace)
    return app, builds.with_keys(settings.build or builds.build_of(app, module), app), used_redis


def _explain(error: BaseException) -> tuple[str, str]:
    """One line that says what went wrong and where in the user's code, and the traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not app_code.is_library(frame.filename)]
    words = str(error) if isinstance(error, InvalidInput) else describe(error)
    if hook := hooks.raised_by(error):
        words = f"{hook} raised {words}"
    if own:
        words += f" ({own[-1].filename}, line {own[-1].lineno})"
    if not isinstance(error, InvalidInput | SyntaxError):
        words += "; --log-level debug shows the traceback"
    return storable(words), storable("".join(traceback.format_exception(error)))


def _serve(pipe: Pipe) -> None:
    settings = pipe.next()
    assert isinstance(settings, LoadApp)
    if settings.has_shared_seed:  # Programs that handlers start must not inherit it.
        del os.environ["PYTHONHASHSEED"]
    environment = dict(os.environ)
    if settings.is_check:
        check_mode.prepare_process()
    try:
        app, build, used_redis = _load(settings)
        loop = Loop(_threads(settings))
    except BaseException as error:
        pipe.send(messages.StartFailed(*_explain(error)))
        return
    pipe.reopen()
    if settings.must_locate:
        registry = app._registry
        is_empty = not (registry.handlers or registry.hooks.lifespans or settings.scratch)
        pipe.send(messages.Located(app._client.url, app.namespace, is_empty))
        pipe.next()  # If the namespace has another hash seed, the worker hangs up instead.
    if app._registry.hooks.lifespans:
        pipe.send(messages.Imported())
        pipe.next()
    with Lifespans(loop, lambda why: pipe.send(messages.Retire(why))) as lifespans:
        try:
            with logs.for_now(settings.log_level, settings.log_format):
                lifespans.enter(app._registry.hooks.lifespans)
        except BaseException as error:
            pipe.send(messages.StartFailed(*_explain(error)))
        else:
            logs.configure(settings.log_level, settings.log_format)
            if settings.is_first:
                _warn(settings, used_redis)
            with capturing(), suppress(EOFError, BrokenPipeError):
                executor = _get_ready(pipe, app, build, settings, environment)
                _run_jobs(pipe, executor, loop, settings)
    pipe.send(messages.LeftLifespans())
    loop.finish()


def _warn(settings: LoadApp, used_redis: bool) -> None:
    if used_redis:
        logs.log.warning(
            "importing the app used Redis, and every runner imports it; "
            "put enqueues under `if __name__ == '__main__':`"
        )
    if excess := memory.excess(settings.max_memory):
        logs.log.warning("every attempt will need a new runner: from the start, %s", excess)


def _report_killed(app_hooks: Hooks, attempts: list[list[Any]]) -> None:
    """Tell integrations of attempts that were ended from outside."""
    for attempt in map(KilledAttempt._make, attempts):
        for hook in app_hooks.on_killed:
            try:
                hook(attempt)
            except Exception:
                logs.log.exception("%s could not report task %s", name_of(hook), attempt.id)


def _get_ready(
    pipe: Pipe, app: App, build: str, settings: LoadApp, environment: dict[str, str]
) -> Executor:
    registry, client = app._registry, app._client
    modules = (getattr(each.function, "__module__", "") for each in registry.handlers.values())
    app_code.add_packages_of(map(str, modules))
    built_in: dict[str, Any] = {
        PROBE: registry.call_probe,
        ON_KILLED: partial(_report_killed, registry.hooks),
        CHORES: lambda _: sum(chore() for chore in registry.hooks.chores),
    }
    if settings.scratch:
        built_in[COMMAND] = partial(run_command, environment, settings.scratch)
    manifest = registry.manifest(
        client.url, app.namespace, commands=COMMAND in built_in, build=build
    )
    pipe.send(messages.Ready(manifest.to_plain(), client.vault.reveal()))
    kind = check_mode.CheckExecutor if settings.is_check else Executor
    return kind(app, pipe, built_in, manifest.build)


def _run_jobs(pipe: Pipe, executor: Executor, loop: Loop, settings: LoadApp) -> None:
    side_work.watch(loop.native)
    interruption.listen(pipe)
    baseline = Baseline(loop.native)
    ProcessRunner(pipe, executor, loop, baseline, settings.max_memory).serve()
    loop.run(AsyncRunner(pipe, executor, baseline, settings.max_memory).serve(_threads(settings)))


def main() -> None:
    sockets = [socket.socket(fileno=int(fd)) for fd in sys.argv[1:]]
    del sys.argv[1:]
    for each in sockets:
        each.set_inheritable(False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # What a handler printed survives a kill.
    with suppress(EOFError, BrokenPipeError):
        _serve(Pipe(*sockets))


if __name__ == "__main__":
    main()
