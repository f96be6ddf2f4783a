"""How rtq's costs grow, each at two sizes a factor of ten or more apart. Linux only.

python -m benchmarks.scale                  every case
python -m benchmarks.scale join tenants     those with one of these words in the title
python -m benchmarks.scale --small          only the smaller size of each
"""

import argparse
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import rtq
from benchmarks.scale import agents, ceiling, drains, graphs, reads, schedules, workers

CASES: dict[str, tuple[Callable[[int], str], int, int]] = {
    "behind gated tasks": (drains.behind_gates, 100_000, 1_000_000),
    "behind an open breaker": (drains.behind_a_breaker, 100_000, 1_000_000),
    "behind resource names": (drains.behind_resource_names, 1000, 10_000),
    "busy handlers": (drains.busy_handlers, 50, 500),
    "busy queues": (drains.busy_queues, 100, 1000),
    "fan-out of follow-ups": (graphs.timed(graphs.followups), 10_000, 100_000),
    "fan-out of children": (graphs.timed(graphs.children), 10_000, 100_000),
    "chain": (graphs.timed(graphs.chain), 1000, 10_000),
    "join": (graphs.timed(graphs.join), 1000, 10_000),
    "join over unread results of 100 KB": (graphs.unread_results, 500, 5000),
    "wide join, its children and readers": (graphs.after_a_wide_join, 10_000, 100_000),
    "cancel during a fan-out": (graphs.cancel_during_a_fan_out, 10_000, 100_000),
    "unknown id during a fan-out": (graphs.unknown_result_during_a_fan_out, 10_000, 100_000),
    "sleeping async tasks": (workers.sleepers("sleeper"), 500, 5000),
    "sleeping process slots": (workers.sleepers("sleeper_in_process"), 4, 40),
    "idle workers": (workers.idle, 4, 40),
    "schedules at a worker's start": (workers.schedules, 200, 2000),
    "schedules made at run time": (schedules.at_run_time, 10_000, 100_000),
    "reports": (reads.reports, 1000, 1_000_000),
    "tenants, ready": (reads.tenants(reads.ready), 10_000, 100_000),
    "tenants, behind limits": (reads.tenants(reads.held_by_limits), 10_000, 100_000),
    "tenants, behind a breaker": (reads.tenants(reads.held_by_a_breaker), 10_000, 100_000),
    "agents: steps": (agents.steps, 500, 5000),
    "agents: suspended tasks": (agents.suspended, 10_000, 100_000),
    "agents: wait_for": (agents.wide_wait, 1000, 10_000),
    "agents: streams": (agents.streams, 100_000, 1_000_000),
    "agents: cancel a run": (agents.cancel_a_run, 10_000, 100_000),
    "ceiling, enqueued in bulk": (ceiling.in_bulk, 10_000, 100_000),
    "ceiling, in bulk, keep=False": (partial(ceiling.in_bulk, keep=False), 10_000, 100_000),
    "ceiling, enqueued singly": (ceiling.singly, 2000, 20_000),
    "ceiling, singly, keep=False": (partial(ceiling.singly, keep=False), 2000, 20_000),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scale",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--small", action="store_true", help="skip the larger size")
    options = parser.parse_args()
    titles = [title for title in CASES if any(word in title for word in options.words or [""])]
    if not titles:
        parser.error(f"no case matches; the cases are: {'; '.join(CASES)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that children are stopped.

    failed = False
    print("| Case | Size | Result |\n|---|---|---|")
    for title in titles:
        measure, small, large = CASES[title]
        for size in [small] if options.small else [small, large]:
            try:
                result = measure(size)
            except (rtq.Error, RuntimeError, TimeoutError, subprocess.TimeoutExpired) as error:
                failed, result = True, f"FAILED: {error!r}"
            print(f"| {title} | {size:,} | {result} |", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
