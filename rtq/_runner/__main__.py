"""`python -m rtq._runner MAIN_FD ANSWERS_FD`, as a worker starts it."""

from __future__ import annotations

import io
import os
import socket
import sys
import sysconfig
import traceback
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rtq._api.app import App
from rtq._api.context import Job
from rtq._core import logs
from rtq._core.calls import COMMAND, PROBE
from rtq._core.errors import InvalidInput
from rtq._core.text import describe, storable
from rtq._runner import memory
from rtq._runner.async_mode import AsyncRunner
from rtq._runner.capture import capturing
from rtq._runner.command import Commands
from rtq._runner.execute import Executor
from rtq._runner.loader import load_app
from rtq._runner.loop import Loop
from rtq._runner.pipe import Pipe
from rtq._runner.process_mode import ProcessRunner

_LIBRARIES = ("stdlib", "purelib", "platlib")


def _load(spec: str | None, url: str | None, namespace: str | None) -> tuple[App, bool]:
    """The app, and whether importing it used Redis. --url and --namespace win over its own."""
    overrides = {"RTQ_URL": url, "RTQ_NAMESPACE": namespace}
    os.environ.update({name: value for name, value in overrides.items() if value})
    app = load_app(spec) if spec else App()
    used_redis = "link" in vars(app._client)
    app._client.point_at(url or app._client.url, namespace or app.namespace)
    return app, used_redis


def _broken(error: BaseException) -> tuple[str, str, str]:
    """One line that says what went wrong and where in the user's code, and the traceback."""
    libraries = ("<", str(Path(__file__).parents[1]), *map(sysconfig.get_path, _LIBRARIES))
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    words = str(error) if isinstance(error, InvalidInput) else describe(error)
    if own:
        words += f" ({own[-1].filename}, line {own[-1].lineno})"
    if not isinstance(error, InvalidInput | SyntaxError):
        words += "; --log-level debug shows the traceback"
    return "broken", storable(words), storable("".join(traceback.format_exception(error)))


def _serve(pipe: Pipe, loop: Loop) -> None:
    inbox: list[Any] = []
    while not inbox:
        inbox = pipe.receive()
    _, settings = inbox.pop(0)
    environment = dict(os.environ)
    try:
        app, used_redis = _load(settings["app"], settings["url"], settings["namespace"])
    except BaseException as error:
        pipe.send(_broken(error))
        return
    logs.configure(settings["log_level"], settings["log_format"])
    if used_redis and settings["is_first"]:
        logs.log.warning(
            "importing the app used Redis, and every runner imports it; "
            "put enqueues under `if __name__ == '__main__':`"
        )
    if settings["is_first"] and (excess := memory.excess(settings["max_memory"])):
        logs.log.warning("every attempt will need a new runner: from the start, %s", excess)
    scratch = settings["scratch"]
    built_in = {COMMAND: Commands(environment, scratch).run} if scratch else {}
    executor = Executor(app, pipe, {**built_in, PROBE: app._registry.call_probe})
    manifest = app._registry.manifest(app._client.url, app.namespace, commands=bool(built_in))
    pipe.send(("ready", manifest.to_plain()))
    with capturing():
        _run_jobs(pipe, executor, loop, inbox, settings["max_memory"])


def _run_jobs(
    pipe: Pipe, executor: Executor, loop: Loop, inbox: list[Any], max_memory: int | None
) -> None:
    runner = ProcessRunner(pipe, executor, loop, max_memory)
    while True:
        while not inbox:
            inbox = pipe.receive()
        kind, *jobs = inbox.pop(0)
        if kind == "share":
            loop.run(AsyncRunner(pipe, executor, max_memory).serve(inbox))
            return
        for job in map(Job._make, jobs):
            runner.run(job)


def main() -> None:
    sockets = [socket.socket(fileno=int(fd)) for fd in sys.argv[1:]]
    del sys.argv[1:]
    for each in sockets:
        each.set_inheritable(False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # What a handler printed survives a kill.
    with suppress(EOFError, BrokenPipeError), closing(Loop()) as loop:
        _serve(Pipe(*sockets), loop)


if __name__ == "__main__":
    main()
