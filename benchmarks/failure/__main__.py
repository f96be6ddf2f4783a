"""The cost of failure: `python -m benchmarks.failure [CASE...]` prints the table for the manual.

Workers and Redis are real, and time is scaled: see app.py. Exits with 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from benchmarks.failure import agents, deploys, fairness, outages, step_needs, tenants
from benchmarks.failure.trial import Row

CASES: dict[str, Callable[[], Row]] = {
    "outage": outages.long_outage,
    "unclassified": outages.unclassified_outage,
    "agents-5": partial(agents.scattered_errors, 0.05),
    "agents-20": partial(agents.scattered_errors, 0.20),
    "step-rate": step_needs.shared_rate,
    "tool-outage": step_needs.tool_outage,
    "revoked": tenants.revoked_key,
    "bad-build": deploys.bad_build,
    "bad-canary": deploys.bad_canary,
    "flood": fairness.flood,
    "urgent": partial(fairness.urgent, ["llm"]),
    "urgent-two": partial(fairness.urgent, ["llm", "repo"]),
    "overestimate": partial(fairness.wrong_estimates, 0.5),
    "underestimate": partial(fairness.wrong_estimates, 2),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failure", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - CASES.keys():
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    print("| Case | Plain retries | rtq | Target |\n|---|---|---|---|")
    all_met = True
    for name in names:
        row = CASES[name]()
        target = row.target if row.is_met else f"MISSED: {row.target}"
        print(f"| {row.case} | {row.plain} | {row.measured} | {target} |", flush=True)
        all_met &= row.is_met
    sys.exit(not all_met)


if __name__ == "__main__":
    main()
