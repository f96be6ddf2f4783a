"""Agents share a rate of model calls, and some of them use a tool that goes down.

$FAILURE_AGENTS makes the fleet smaller, for a quick look.
"""

import os
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.failure.trial import Row, Trial, trial
from benchmarks.scale.site import wait_until

SCALE = 10
AGENTS = int(os.environ.get("FAILURE_AGENTS", "200"))
# Each agent gets a call every ten seconds, so nearly every wait suspends its task.
RATE, PERIOD_SECONDS, PERIODS = AGENTS // 10, 1, 30
CALL_SECONDS, SLOW_CALL_SECONDS, WATCHED_SECONDS = 2, 20, 20
_APP = "benchmarks.failure.step_needs_app:app"


@contextmanager
def _agents(
    turns: int, seconds: float, crm_users: int, on_steps: bool, **settings: str
) -> Iterator[Trial]:
    with trial("breaker", scale=SCALE, slots=AGENTS, app=_APP, **settings) as run:
        agent = run.app.handler("tool_agent").using(needs=[] if on_steps else ["model"])
        run.app.enqueue_many(
            agent.prepare(turns, seconds, n < crm_users, on_steps) for n in range(AGENTS)
        )
        wait_until(lambda: run.times("other"), "the first call")
        yield run


def _calls_under_rate(*, on_steps: bool) -> tuple[float, float, float]:
    """The mean calls in a period and in the busiest ten, as shares of the rate. Also the attempts
    for each call."""
    with _agents(1000, CALL_SECONDS, 0, on_steps, RATE=f"{RATE}/{PERIOD_SECONDS}s") as run:
        time.sleep((PERIODS + 1) * PERIOD_SECONDS)
        times, attempts = run.times("other"), sum(len(each.attempts) for each in run.app.list())

    def share(first: int, periods: int) -> float:
        count = bisect_left(times, times[first] + periods * PERIOD_SECONDS) - first
        return count / (periods * RATE)

    return share(0, PERIODS), max(share(n, 10) for n in range(len(times))), attempts / len(times)


def shared_rate() -> Row:
    (plain, _, _), (mean, most, attempts) = (_calls_under_rate(on_steps=s) for s in (False, True))
    return Row(
        f"{AGENTS} agents share a rate of {RATE} model calls a second, for {PERIODS} s",
        f"{plain:.0%} of the rate, with the needs on the task",
        f"{mean:.0%} of the rate, {most:.0%} in the busiest 10 s; {attempts:.1f} attempts a call",
        "within 10%",
        mean >= 0.9 and most <= 1.1,
    )


def _others_speed(*, on_steps: bool) -> tuple[float, int]:
    """The other agents' calls while the tool is down, as a share of those before. Also the dead."""
    with _agents(2, SLOW_CALL_SECONDS, AGENTS // 2, on_steps) as run:
        time.sleep(2 * SLOW_CALL_SECONDS / SCALE)
        edges = [time.time()]
        for is_down in True, False:
            time.sleep(WATCHED_SECONDS)
            run.set_down(is_down)
            edges.append(time.time())
        times, dead = run.times("other"), run.dead()
    began, went_down, ended = (bisect_left(times, each) for each in edges)
    return (ended - went_down) / (went_down - began), dead


def tool_outage() -> Row:
    (plain, _), (speed, dead) = (_others_speed(on_steps=each) for each in (False, True))
    return Row(
        f"A tool that half of {AGENTS} agents use answers 429, with `Retry-After`",
        f"others keep {plain:.0%}, with the needs on the task",
        f"others keep {speed:.0%} of their speed; {dead} dead",
        "others keep 95%",
        speed >= 0.95 and not dead,
    )
