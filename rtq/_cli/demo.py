"""`rtq demo`: shows the guarantees on real workers. Every fact is read back from the queue."""

from __future__ import annotations

import importlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import rtq
from rtq._cli import output, params
from rtq._cli.output import line, word
from rtq._operator.tasks import waits
from rtq._runner.scratch import temporary_root

if TYPE_CHECKING:
    from rtq import App, Task

T = TypeVar("T")

_PATIENCE_SECONDS = 25
_HEARTBEAT_TTL = "2s"


def _until(probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise click.ClickException(
                "the demo's workers did not get on in time; is the machine overloaded?"
            )
        time.sleep(0.03)
    return found


def _title(title: str, story: str) -> None:
    output.show("", output.text(title, "bold"), output.text(story, "dim"))


def _say(*parts: object) -> None:
    output.show(line("  ", *parts))


def _finished(task: Task[Any]) -> rtq.TaskInfo:
    return _until(lambda: info if (info := task.info()).finished_at else None)


def _bounded_retries(app: App) -> None:
    _title("1. Bounded retries", "This handler raises every time.")
    info = _finished(app.handler("parse_invoice").enqueue("scan.pdf"))
    for attempt in info.attempts:
        _say(f"attempt {attempt.number}: ", word(str(attempt.outcome)), f", {attempt.error}")
    _say(word(info.state), f" after {info.failures} failures ({info.reason})")


def _isolated_failure(app: App, flag: Path) -> None:
    _title("2. Isolated failure", "Twelve tasks need the resource 'llm', which is down.")
    flag.touch()
    tasks = app.enqueue_many(
        [app.handler("summarise").prepare(str(flag), page) for page in range(12)]
    )
    breaker = app.breaker("llm")
    _until(lambda: breaker.state == "open")
    _until(lambda: not (counts := app.counts())["claimed"] + counts["in_progress"])
    wasted = sum(task.info().deferrals for task in tasks)
    _say(
        "breaker ",
        word("open"),
        f" after {wasted} outage errors; {app.counts()['ready']} tasks wait",
    )
    other = _finished(app.handler("fix").enqueue(7))
    _say("a task that does not need it: ", word(other.state))
    flag.unlink()
    _say("(the upstream comes back)")
    attempts = sorted(
        (_finished(task).attempts[-1] for task in tasks), key=lambda each: each.started_at
    )
    probes = sum(each.started_at < (attempts[0].ended_at or each.started_at) for each in attempts)
    _say(
        f"the breaker expired by itself, and let {probes} probe through; now ", word(breaker.state)
    )
    infos = [task.info() for task in tasks]
    done = sum(info.state == "completed" for info in infos)
    _say(
        f"{done} of {len(tasks)} ",
        word("completed"),
        f", with {sum(i.failures for i in infos)} failures charged",
    )


def _readiness(app: App) -> None:
    _title("3. Readiness", "fetch has a date gate; triage depends on it, and adds follow-ups.")
    fetch = app.handler("fetch").using(delay="1.5s").enqueue("org/repo")
    triage = app.handler("triage").using(after=fetch).enqueue()
    for info in (fetch.info(), triage.info()):
        _say(
            f"{info.name}: ",
            word(info.state),
            *(f", waiting on a {wait.kind}" for wait in info.waiting_on),
        )
    for info in map(_finished, (fetch, triage)):
        late = (info.attempts[0].started_at - info.enqueued_at).total_seconds()
        _say(
            f"{info.name}: ",
            word(info.state),
            f", started after {late:.1f}s, result {info.result!r}",
        )
    followups = [info.id for info in app.list(name="fix") if info.origin == triage.id]
    for info in sorted(map(_finished, map(app.get, followups)), key=lambda info: info.args):
        _say(f"follow-up {info.name}: ", word(info.state), f", result {info.result!r}")


def _kill_worker_of(info: rtq.TaskInfo, workers: list[subprocess.Popen[bytes]]) -> str:
    victim = info.attempts[-1].worker
    next(worker for worker in workers if f"-{worker.pid}-" in victim).kill()
    return victim


def _loud_failure(app: App, workers: list[subprocess.Popen[bytes]]) -> None:
    _title("4. Loud failure", f"A worker is killed in mid-task. Heartbeats last {_HEARTBEAT_TTL}.")
    task = app.handler("migrate").enqueue(6)
    running = _until(lambda: info if ((info := task.info()).checkpoint or 0) >= 2 else None)
    victim = _kill_worker_of(running, workers)
    _say(f"SIGKILL to worker {victim}, at checkpoint {running.checkpoint}")
    info = _finished(task)
    for attempt in info.attempts:
        _say(f"attempt {attempt.number}: ", word(str(attempt.outcome)), f" on {attempt.worker}")
    _say(f"result {info.result!r}")


def _durable_agent(app: App, workers: list[subprocess.Popen[bytes]], bill: Path) -> None:
    _title("5. A durable agent", "It pays for a plan, starts three subtasks, and asks a person.")
    task = app.handler("research").enqueue(str(bill))
    (plan,) = _until(task.steps)
    victim = _kill_worker_of(task.info(), workers)
    _say(f"step {plan.name!r} is stored, and cost {plan.cost:g}; SIGKILL to worker {victim}")
    question = _until(lambda: waits.question(task.info()))
    attempts = _until(lambda: info if (info := task.info()).state == "pending" else None).attempts
    for attempt in attempts:
        awaited = "an answer" if attempt is attempts[-1] else "its subtasks"
        more = f", and uses no slot while it waits for {awaited}"
        outcome = word(str(attempt.outcome))
        _say(f"attempt {attempt.number}: ", outcome, more if attempt.outcome == "suspended" else "")
    _say(f"it asks {waits.quoted(question, 80)} (a person approves)")
    task.approve("ship it", question=question.subject)
    info, run = _finished(task), app.get_run(task.id).info()
    calls = bill.read_text().split()
    _say(f"attempt {len(info.attempts)}: ", word(info.state), f", result {info.result!r}")
    _say(
        f"the model was called {len(calls)} times for {len(set(calls))} steps; "
        f"the run of {sum(run.counts.values())} tasks spent {run.spent:g}"
    )


def _bad_deploy(app: App, workers: _Workers) -> None:
    _title(
        "6. A bad deploy", "Build v2 has a handler that always raises, and 100 tasks are queued."
    )
    tasks = app.enqueue_many([app.handler("send_receipt").prepare(order) for order in range(100)])
    flags = ("rtq._cli.demo_app:app", "--concurrency", "1", "--queue", "mail")
    workers.start(*flags, RTQ_BUILD="v2")
    (wait,) = _until(lambda: [each for each in tasks[-1].info().waiting_on if each.kind == "fix"])
    infos = [*app.list(name="send_receipt")]
    wasted, dead = sum(i.failures for i in infos), sum(i.state == "failed" for i in infos)
    _say(f"the build is held after {wasted} attempts: {wait.text}")
    _say(f"{len(infos) - dead} tasks wait for a fix, and {dead} have failed")
    _say("(build v3 is deployed, and nobody runs a command)")
    workers.start(*flags, RTQ_BUILD="v3")
    done = [info for info in map(_finished, tasks) if info.state == "completed"]
    builds = ", ".join(sorted({str(info.attempts[-1].build) for info in done}))
    _say(f"{len(done)} of {len(tasks)} ", word("completed"), f", on build {builds}")


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.terminate()
    with suppress(subprocess.TimeoutExpired):
        worker.wait(10)
    worker.kill()


class _Workers(ExitStack):
    """Worker processes, which are stopped on exit. They run in `folder`, and log there."""

    def __init__(self, url: str, namespace: str, folder: Path) -> None:
        super().__init__()
        self.processes: list[subprocess.Popen[bytes]] = []
        self._folder = folder
        self._env = os.environ | {"RTQ_URL": url, "RTQ_NAMESPACE": namespace}

    def start(self, app: str, *flags: str, **variables: str) -> None:
        argv = [sys.executable, "-P", "-m", "rtq", "worker", app, "--grace", "0", *flags]
        with (self._folder / "workers.log").open("a") as log:
            env = self._env | variables
            worker = subprocess.Popen(argv, cwd=self._folder, env=env, stdout=log, stderr=log)
        self.processes.append(worker)
        self.callback(_stop, worker)


def _tour(app: App, workers: _Workers, folder: Path) -> None:
    def start_worker() -> None:
        flags = ("--concurrency", "2", "--heartbeat-ttl", _HEARTBEAT_TTL, "--queue", "default")
        workers.start("rtq._cli.demo_app:app", *flags)

    start_worker()
    start_worker()
    output.show("Two workers, with two slots each.")
    _finished(app.handler("fetch").using(queue="default").enqueue("warm-up"))

    _bounded_retries(app)
    _isolated_failure(app, folder / "llm-is-down")
    _readiness(app)
    _loud_failure(app, workers.processes)
    start_worker()
    _durable_agent(app, workers.processes, folder / "bill")
    _bad_deploy(app, workers)


def _sample_fleet(app: App, url: str, workers: _Workers, folder: Path) -> None:
    from rtq._cli import demo_traffic
    from rtq._cli.web import local_console

    with suppress(KeyboardInterrupt), local_console(url, app.namespace) as link:
        for _ in range(2):
            workers.start("rtq._cli.demo_fleet:app")
        output.show("Two workers run a sample load until Ctrl-C. The console is at:", link)
        demo_traffic.run(app, folder)


@click.command()
@click.option("--web", is_flag=True, help="Keep a sample fleet running behind the web console.")
@click.option("--url", metavar="URL", help="Where on loopback to listen. [default: a free port]")
@params.namespace
def demo(web: bool, url: str | None, namespace: str | None) -> None:
    """See retries, a breaker, a crash, an agent and a bad deploy.

    It takes under 30 s, on a private server of its own, and touches nothing else.
    """
    from rtq._cli.local_server import local_server

    if web:
        importlib.import_module("rtq.web")  # Before anything starts, in case the extra is missing.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="rtq-demo-", dir=temporary_root()) as folder,
        local_server(url, None) as server,
    ):
        app = rtq.App(server.url, namespace=namespace or "demo")
        output.show(server.description)
        with _Workers(server.url, app.namespace, Path(folder)) as workers:
            if web:
                _sample_fleet(app, server.url, workers, Path(folder))
            else:
                _tour(app, workers, Path(folder))
    output.show("", output.next_step("write a handler, and run it with `rtq dev tasks:app`"))
