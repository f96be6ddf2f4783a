"""How many instructions Redis runs for a task, counted by callgrind, which noise cannot move.

python -m benchmarks.instructions                      every case
python -m benchmarks.instructions enqueue idle         those with one of these words in the title
python -m benchmarks.instructions --keep DIR singly    also save profiles for callgrind_annotate
"""

import argparse
import contextlib
import itertools
import re
import shutil
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import rtq
from benchmarks.callgrind import counted_server
from benchmarks.internals import SteppedWorker, advance_clock, apply_retention, completions

ARGUMENT = "x" * 100
BATCH = 64
# Redis collects Lua's garbage in steps, at every 50th call. Over 200 calls, a count would depend on
# where in its cycle the collector was, by up to 6%.
CALLS = 1000
BATCHES = 16
TASKS = 4096
HANDLER = "project.tasks.handler_{}"
SPREAD_BACKLOG = 8000

Counting = Callable[[], AbstractContextManager[None]]
Run = Callable[[rtq.App, int, Counting], None]


async def noop(data: str) -> None:
    pass


def fill(app: rtq.App, count: int) -> None:
    """Enqueue in bulk, with neighbours that differ in an option."""
    plain = app.handler("noop")
    variants = itertools.cycle([plain, plain.using(max_failures=2)])
    app.enqueue_many([next(variants).prepare(ARGUMENT) for _ in range(count)])


def expect(found: int, wanted: int, what: str) -> None:
    if found != wanted:
        raise RuntimeError(f"expected {wanted} {what}, found {found}")


def single_enqueue(app: rtq.App, tasks: int, counting: Counting) -> None:
    handler = app.handler("noop")
    with counting():
        for _ in range(tasks):
            handler.enqueue(ARGUMENT)


def bulk_enqueue(app: rtq.App, tasks: int, counting: Counting) -> None:
    with counting():
        fill(app, tasks)


def drain(slots: int) -> Run:
    """Each round completes a batch and claims the next, from a queue that stays full."""

    def run(app: rtq.App, tasks: int, counting: Counting) -> None:
        worker, handler = SteppedWorker(app, slots), app.handler("noop")
        done = completions(app)
        app.enqueue_many([handler.prepare(ARGUMENT) for _ in range(tasks + slots)])
        worker.round()
        with counting():
            for _ in range(tasks // slots):
                worker.round()
        worker.round()
        expect(completions(app) - done, tasks + slots, "completed tasks")

    return run


def bulk_enqueue_after_others(app: rtq.App, tasks: int, counting: Counting) -> None:
    """Once a task with `keep=False` has completed, each new id is looked for among the old ones."""
    drain(BATCH)(app, BATCH, contextlib.nullcontext)
    bulk_enqueue(app, tasks, counting)


def spread(slots: int, handlers: int, queues: int) -> Run:
    """As `drain`, but tasks rotate among so many handlers and queues."""
    names = [f"queue-{n}" for n in range(queues)]

    def run(app: rtq.App, tasks: int, counting: Counting) -> None:
        worker = SteppedWorker(app, slots, names)
        kinds = itertools.cycle(
            app.handler(HANDLER.format(n)).using(queue=name)
            for n, name in itertools.product(range(handlers), names)
        )
        if not app.counts()["ready"]:  # The warm-up leaves enough.
            app.enqueue_many([next(kinds).prepare(ARGUMENT) for _ in range(SPREAD_BACKLOG)])
        apply_retention(app)  # A worker does its housekeeping as it starts.
        worker.round()
        with counting():
            claimed = sum(worker.round() for _ in range(tasks // slots))
        expect(claimed, tasks, "claimed tasks")

    return run


def among_tenants(count: int) -> Run:
    """As `drain`, but so many tenants have tasks in the one lane."""

    def run(app: rtq.App, tasks: int, counting: Counting) -> None:
        worker, handler = SteppedWorker(app, BATCH), app.handler("noop")
        if not app.counts()["ready"]:  # The warm-up leaves enough.
            names = (f"tenant-{n % count}" for n in range(max(2 * count, SPREAD_BACKLOG)))
            app.enqueue_many([handler.using(tenant=name).prepare(ARGUMENT) for name in names])
        worker.round()
        with counting():
            claimed = sum(worker.round() for _ in range(tasks // BATCH))
        expect(claimed, tasks, "claimed tasks")

    return run


def idle_worker(app: rtq.App, tasks: int, counting: Counting) -> None:
    """One round claims the only task, and another completes it."""
    worker, done = SteppedWorker(app, BATCH), app.counts()["completed"]
    for _ in range(tasks):
        app.handler("noop").enqueue(ARGUMENT)
        with counting():
            worker.round()
            worker.round()
    expect(app.counts()["completed"] - done, tasks, "completed tasks")


def empty_round(app: rtq.App, rounds: int, counting: Counting) -> None:
    worker = SteppedWorker(app, BATCH)
    with counting():
        for _ in range(rounds):
            worker.round()


def measuring(app: rtq.App, tasks: int, counting: Counting) -> None:
    drain(BATCH)(app, tasks - BATCH, contextlib.nullcontext)
    advance_clock(app, 1)
    with counting():
        apply_retention(app)


def erasure(app: rtq.App, tasks: int, counting: Counting) -> None:
    measuring(app, tasks, contextlib.nullcontext)
    advance_clock(app, 25 * 3600)
    with counting():
        apply_retention(app)
    expect(app.counts()["completed"], 0, "tasks left by retention")


class Case(NamedTuple):
    run: Run
    tasks: int
    target: int | None = None
    handlers: int = 0
    """How many the app declares, besides `noop`."""
    at_most_twice: str | None = None
    """The title of the case that sets its target."""
    keep: bool = True


def spread_cases(slots: int) -> dict[str, Case]:
    def case(handlers: int, queues: int, at_most_twice: str | None) -> Case:
        return Case(spread(slots, handlers, queues), BATCHES * BATCH, None, handlers, at_most_twice)

    one = f"{slots} slots, one busy handler and queue"
    return {
        one: case(1, 1, None),
        **{f"{slots} slots, {n:,} busy handlers": case(n, 1, one) for n in (50, 500)},
        **{f"{slots} slots, {n:,} busy queues": case(1, n, one) for n in (100, 1000)},
    }


CASES = {
    "single enqueue": Case(single_enqueue, CALLS, 275_000),
    "claim and complete, singly, in one round": Case(drain(1), CALLS, 627_000),
    "claim and complete, by an idle worker, in two rounds": Case(idle_worker, CALLS // 5),
    "an empty round": Case(empty_round, CALLS),
    "claim and complete, 64 at a time": Case(drain(BATCH), TASKS, 177_000),
    "bulk enqueue, mixed options": Case(bulk_enqueue, 2 * BATCHES * BATCH, 55_000),
    "measuring for the size cap": Case(measuring, TASKS),
    "erasure by retention": Case(erasure, BATCHES * BATCH),
    "keep=False: bulk enqueue": Case(bulk_enqueue_after_others, 2 * BATCHES * BATCH, keep=False),
    "keep=False: 64 at a time": Case(drain(BATCH), TASKS, keep=False),
    "keep=False: forgetting ids": Case(erasure, TASKS, keep=False),
    **spread_cases(4),
    **spread_cases(BATCH),
    **{
        f"{BATCH} slots, {n:,} tenants": Case(
            among_tenants(n),
            BATCHES * BATCH,
            at_most_twice=f"{BATCH} slots, one busy handler and queue",
        )
        for n in (1000, 10_000)
    },
}


def measure(case: Case, profile: Path | None) -> float:
    with counted_server() as counter:
        app = rtq.App(counter.url, namespace="default")
        app.task(noop, keep=case.keep)
        for n in range(case.handlers):
            app.task(noop, name=HANDLER.format(n))
        case.run(app, case.tasks // 8, contextlib.nullcontext)  # Connects and loads the Lua.
        case.run(app, case.tasks, counter.counting)
        if profile:
            counter.save(profile)
        return counter.instructions / case.tasks


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save each case's profile there")
    options = parser.parse_args()
    titles = [title for title in CASES if any(word in title for word in options.words or [""])]
    if not titles:
        parser.error(f"no case matches; the cases are: {'; '.join(CASES)}")
    if not shutil.which("valgrind"):
        parser.error("valgrind is not on the PATH; install it")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the server is stopped.

    print("| Case | Redis instructions a task | Must reach | |\n|---|---|---|---|")
    counts: dict[str | None, float] = {}
    for title in titles:
        case, name = CASES[title], re.sub(r"\W+", "-", title)
        count = measure(case, options.keep and options.keep / f"{name}.callgrind")
        counts[title] = count
        verdict = "|"
        if target := case.target or round(2 * counts.get(case.at_most_twice, 0), -2):
            verdict = f"{target:,.0f} | {'met' if count <= target else 'MISSED'}"
        print(f"| {title} | {round(count, -2):,.0f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
