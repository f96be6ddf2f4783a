"""The comparison's tables."""

import statistics
from typing import Any

TABLES = {
    "Enqueue": {
        "enqueue_per_s": "single/s",
        "enqueue_client_us": "client µs",
        "enqueue_redis_us": "Redis µs",
        "bulk_per_s": "bulk/s",
        "bulk_client_us": "client µs",
        "bulk_redis_us": "Redis µs",
        "queued_bytes": "bytes/task",
    },
    "Drain": {
        "drain_per_s": "tasks/s",
        "drain_worker_us": "worker µs",
        "drain_redis_us": "Redis µs",
        "drain_commands": "commands/task",
        "left_bytes": "bytes left/task",
    },
    "Idle": {
        "latency_p50_ms": "p50 ms",
        "latency_p99_ms": "p99 ms",
        "latency_cold_ms": "after 11 s idle, ms",
        "idle_commands_per_s": "commands/s",
    },
}

RATES = ("enqueue_per_s", "bulk_per_s", "drain_per_s")

# rtq's row, the figure, the peer's row, and the ratio to reach: "min" or "max".
TARGETS = {
    "Drain, async mode": ("rtq (async)", "drain_per_s", "dramatiq (sync)", "min", 3),
    "Drain, one worker, against mayu": ("rtq (async)", "drain_per_s", "mayu (sync)", "min", 0.7),
    "The same, with keep=False": ("rtq:keep=0 (async)", "drain_per_s", "mayu (sync)", "min", 1),
    "Drain, process mode": ("rtq (sync)", "drain_per_s", "celery (sync)", "min", 2),
    "Bulk enqueue": ("rtq (async)", "bulk_per_s", "bullmq (async)", "min", 3),
    "Bulk enqueue, mixed": ("rtq:mixed=1 (async)", "bulk_per_s", "bullmq (async)", "min", 3),
    "Single enqueue": ("rtq (async)", "enqueue_per_s", "dramatiq (sync)", "min", 0.8),
    "Idle latency, p50": ("rtq (async)", "latency_p50_ms", "celery (sync)", "max", 1),
    "Bytes per queued task": ("rtq (async)", "queued_bytes", "bullmq (async)", "max", 1),
}


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def measured(reports: list[dict[str, Any]], key: str) -> list[float]:
    return [report["metrics"][key] for report in reports if key in report["metrics"]]


def summary(values: list[float], *, with_range: bool) -> str:
    if not values:
        return "-"
    spread = f" [{number(min(values))}-{number(max(values))}]"
    return number(statistics.median(values)) + (spread if with_range and len(values) > 1 else "")


def print_tables(rows: dict[str, list[dict[str, Any]]]) -> None:
    """Print medians, and each rate's range."""
    for title, columns in TABLES.items():
        lines = []
        for label, reports in sorted(rows.items()):
            cells = [summary(measured(reports, key), with_range=key in RATES) for key in columns]
            if set(cells) != {"-"}:
                lines.append(f"| {label} | {' | '.join(cells)} |")
        if lines:
            print(f"\n| {title} | {' | '.join(columns.values())} |")
            print("|---" * (len(columns) + 1) + "|", *lines, sep="\n")
    print()
    for label, reports in rows.items():
        print(f"- {label}: {reports[0]['versions']} {reports[0]['knobs']}")


def print_targets(rows: dict[str, list[dict[str, Any]]]) -> None:
    """Print the median and the range of each round's ratio."""
    print("\n| Figure | Against | Ratio | Target | |\n|---|---|---|---|---|")
    for title, (own, key, peer, bound, target) in TARGETS.items():
        pairs = zip(*(measured(rows.get(row, []), key) for row in (own, peer)), strict=False)
        if ratios := [ours / theirs for ours, theirs in pairs]:
            ratio, cell = statistics.median(ratios), summary(ratios, with_range=True)
            met = ratio >= target if bound == "min" else ratio <= target
            print(
                f"| {title} | {peer} | {cell} | {bound} {target} | {'met' if met else 'MISSED'} |"
            )
