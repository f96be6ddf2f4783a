"""Compare rtq with other Redis task queues, each trial on a fresh private server. Linux only.

python -m benchmarks.peers                                  all, median of 3 rounds
python -m benchmarks.peers --peers dramatiq,rtq --rounds 1  a quick look
python -m benchmarks.peers --peers rtq,rtq:concurrency=64   override an adapter's knobs
"""

import argparse
import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.report import print_tables, print_targets
from benchmarks.server import redis_server

# rtq runs next to the peers that its targets name.
PEERS = (
    "taskiq,dramatiq,rtq,mayu,rtq:keep=0,celery,bullmq,celery:pool=prefork:concurrency=2,docket,rq"
)
PHASES = "enqueue,drain,idle"
LEDGER_SLOTS = 1 << 20
TRIAL_TIMEOUT = 120.0


def run_trial(spec: str, handler: str, phases: str) -> dict[str, Any]:
    """Run one trial on a fresh server, in a process group that is killed afterwards."""
    name, *knobs = spec.split(":")
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder)) as url:
        ledger, output, log = (Path(folder, file) for file in ("ledger", "output", "log"))
        ledger.write_bytes(bytes(9 * LEDGER_SLOTS))
        environment = os.environ | {
            "BENCH_URL": url,
            "BENCH_LEDGER": str(ledger),
            "BENCH_HANDLER": handler,
            "BENCH_KNOBS": json.dumps(dict(knob.split("=", 1) for knob in knobs)),
        }
        with output.open("w") as out, log.open("w") as err:
            child = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.trial", name, phases],
                env=environment,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(TRIAL_TIMEOUT)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        if child.wait() != 0:
            raise RuntimeError(f"exit status {child.returncode}\n{log.read_text()[-2000:]}")
        report: dict[str, Any] = json.loads(output.read_text().splitlines()[-1])
        return report | {"log": log.read_text()[-2000:]}


def compare(specs: list[str], phases: str, rounds: int) -> int:
    rows: dict[str, list[dict[str, Any]]] = {}
    failures = 0
    # Peers alternate at each phase, so that a noisy minute hits all of them.
    for round_number, phase, spec in itertools.product(range(rounds), phases.split(","), specs):
        print(f"round {round_number + 1}, {phase}: {spec}", file=sys.stderr)
        try:
            report = run_trial(spec, "", phase)
            first, *others = report["handlers"]
            rows.setdefault(f"{spec} ({first})", []).append(report)
            for handler in others if phase == "drain" else ():
                rows.setdefault(f"{spec} ({handler})", []).append(run_trial(spec, handler, phase))
        except RuntimeError as error:
            failures += 1
            print(f"FAILED {spec}: {error}", file=sys.stderr)
    print_tables(rows)
    print_targets(rows)
    return 1 if failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", default=PEERS, help="name[:knob=value...],...")
    parser.add_argument("--phases", default=PHASES, help=f"a subset of {PHASES}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not set(options.phases.split(",")) <= set(PHASES.split(",")):
        parser.error(f"--phases takes a subset of {PHASES}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that children are stopped.
    return compare(options.peers.split(","), options.phases, options.rounds)


if __name__ == "__main__":
    sys.exit(main())
