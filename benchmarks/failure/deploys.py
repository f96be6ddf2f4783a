"""A build whose handler always raises: alone, and as a canary beside a good build.

The hold has its real cooldown of 30 s, so these cases end before its first probe.
"""

import contextlib
import subprocess
import time
from collections.abc import Iterator

from benchmarks.failure.trial import Row, Trial, trial
from benchmarks.scale.site import wait_until
from rtq._store import fleet

TASKS, SLOTS, HOLD_AFTER = 2000, 10, 20
TASK_SECONDS = 0.05


@contextlib.contextmanager
def _worker(run: Trial, build: str) -> Iterator[None]:
    run.site.environment["RTQ_BUILD"] = build
    flags = "--concurrency", SLOTS, "--grace", 0, "--log-level", "error"
    app = "benchmarks.failure.deploy_app:app"
    with run.site.running("worker", app, *flags, stderr=subprocess.DEVNULL):
        link = run.app._client.link
        wait_until(lambda: any(w.build == build for w in link.run(fleet.workers())), "a worker")
        yield


def _enqueue(run: Trial, seconds: float) -> None:
    run.app.enqueue_many([run.app.handler("mail").prepare(seconds) for _ in range(TASKS)])


def bad_build() -> Row:
    with trial("plain", scale=1, slots=0, workers=0) as run, _worker(run, "bad"):
        _enqueue(run, 0)
        run.finish()
        plain = f"{run.dead():,} dead, {len(run.times('wasted')):,} wasted attempts"
    with trial("hold", scale=1, slots=0, workers=0) as run, _worker(run, "bad"):
        _enqueue(run, 0)
        wait_until(lambda: bool(run.app._client.link.run(fleet.held_builds())), "the hold")
        time.sleep(3)  # Far past the backoffs, so that any attempt which could start has.
        started = time.time()
        with _worker(run, "fixed"):
            run.finish()
        dead, wasted, resumed = (
            run.dead(),
            len(run.times("wasted")),
            run.times("began")[0] - started,
        )
    return Row(
        f"A bad build with {TASKS:,} tasks on {SLOTS} slots, and then a fixed one",
        plain,
        f"{dead} dead, {wasted} wasted attempts, resumed {resumed:.1f} s after the fixed worker "
        "was launched",
        f"none dead, at most {HOLD_AFTER + SLOTS} wasted, resumed within 2 s",
        dead == 0 and wasted <= HOLD_AFTER + SLOTS and resumed <= 2,
    )


def _completions(policy: str, *builds: str) -> tuple[int, float]:
    """How many tasks completed, and how many a second."""
    with trial(policy, scale=1, slots=0, workers=0) as run, contextlib.ExitStack() as workers:
        for build in builds:
            workers.enter_context(_worker(run, build))
        _enqueue(run, TASK_SECONDS)
        run.finish()
        served = run.times("served")
        return len(served), len(served) / (served[-1] - run.times("began")[0])


def bad_canary() -> Row:
    _, usual = _completions("hold", "good")
    plain, _ = _completions("plain", "good", "bad")
    count, rate = _completions("hold", "good", "bad")
    return Row(
        f"A bad canary beside a good build, with {TASKS:,} tasks and {SLOTS} slots each",
        f"{plain / TASKS:.0%} complete",
        f"{count / TASKS:.0%} complete, at {rate / usual:.0%} of the good build's own speed",
        "over 95% of each",
        min(count / TASKS, rate / usual) > 0.95,
    )
