"""`python -m rtq._runner MAIN_FD ANSWERS_FD`, as a worker starts it."""

from __future__ import annotations

import asyncio
import io
import os
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from rtq._api.app import App
from rtq._core import logs
from rtq._core.calls import COMMAND
from rtq._core.errors import InvalidInput
from rtq._core.text import storable
from rtq._runner.command import Commands
from rtq._runner.execute import Executor, Job, describe
from rtq._runner.loader import load_app
from rtq._runner.pipe import Pipe
from rtq._runner.shared import SharedLoop


def _load(spec: str | None, url: str | None, namespace: str | None) -> App:
    """The worker's --url and --namespace win over the app's own."""
    overrides = {"RTQ_URL": url, "RTQ_NAMESPACE": namespace}
    os.environ.update({name: value for name, value in overrides.items() if value})
    app = load_app(spec) if spec else App()
    app._client.point_at(url or app._client.url, namespace or app.namespace)
    return app


def _broken(error: BaseException) -> tuple[str, str, str]:
    """One line that says what went wrong and where in the user's code, and the traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not f.filename.startswith(("<", str(Path(__file__).parents[1])))]
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    words = str(error) if isinstance(error, InvalidInput) else describe(error)
    return "broken", storable(words + where), storable("".join(traceback.format_exception(error)))


def _serve(pipe: Pipe) -> None:
    inbox: list[Any] = []
    while not inbox:
        inbox = pipe.receive()
    _, settings = inbox.pop(0)
    environment = dict(os.environ)
    try:
        app = _load(settings["app"], settings["url"], settings["namespace"])
    except BaseException as error:
        pipe.send(_broken(error))
        return
    logs.configure(settings["log_level"], settings["log_format"])
    built_in = {}
    if scratch := settings["scratch"]:
        commands = Commands(environment, scratch, lambda *group: pipe.send(("group", *group)))
        built_in[COMMAND] = commands.run
    executor = Executor(app._registry, pipe, built_in)
    manifest = app._registry.manifest(app._client.url, app.namespace, commands=bool(built_in))
    pipe.send(("ready", manifest.to_plain()))

    pid = os.getpid()
    while True:
        while not inbox:
            inbox = pipe.receive()
        kind, *jobs = inbox.pop(0)
        if kind == "share":
            asyncio.run(SharedLoop(pipe, executor).serve(inbox))
            return
        for job in map(Job._make, jobs):
            report = executor.run(job)
            if os.getpid() != pid:  # The handler forked, and its child has come back here.
                os._exit(0)
            pipe.send(("done", job.serial, *report))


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
