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

# rtq's row, the figure, the peer's row, and the ratio to reach: "min" or "max".
TARGETS = {
    "Drain, async mode": ("rtq (async)", "drain_per_s", "dramatiq (sync)", "min", 3),
    "Drain, process mode": ("rtq (sync)", "drain_per_s", "celery (sync)", "min", 2),
    "Bulk enqueue": ("rtq (async)", "bulk_per_s", "bullmq (async)", "min", 3),
    "Single enqueue": ("rtq (async)", "enqueue_per_s", "dramatiq (sync)", "min", 0.8),
    "Idle latency, p50": ("rtq (async)", "latency_p50_ms", "celery (sync)", "max", 1),
    "Bytes per queued task": ("rtq (async)", "queued_bytes", "bullmq (async)", "max", 1),
}


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def print_tables(rows: dict[str, list[dict[str, Any]]]) -> None:
    """Print medians, each rate with its range, and ratios to the first row."""
    for title, columns in TABLES.items():
        lines: list[str] = []
        reference: dict[str, float] = {}
        for label, reports in rows.items():
            cells = []
            for key in columns:
                values = [r["metrics"][key] for r in reports if key in r["metrics"]]
                if not values:
                    cells.append("-")
                    continue
                median = statistics.median(values)
                cell = number(median)
                if key in ("enqueue_per_s", "bulk_per_s", "drain_per_s") and len(values) > 1:
                    cell += f" [{number(min(values))}-{number(max(values))}]"
                if not lines:
                    reference[key] = median
                elif reference.get(key):
                    cell += f" ({median / reference[key]:.3g}x)"
                cells.append(cell)
            if set(cells) != {"-"}:
                lines.append(f"| {label} | {' | '.join(cells)} |")
        if lines:
            print(f"\n| {title} | {' | '.join(columns.values())} |")
            print("|---" * (len(columns) + 1) + "|", *lines, sep="\n")
    print()
    for label, reports in rows.items():
        print(f"- {label}: {reports[0]['versions']} {reports[0]['knobs']}")


def print_targets(rows: dict[str, list[dict[str, Any]]]) -> None:
    def median(row: str, key: str) -> float | None:
        values = [each["metrics"][key] for each in rows.get(row, ()) if key in each["metrics"]]
        return statistics.median(values) if values else None

    print("\n| Figure | Against | Ratio | Target | |\n|---|---|---|---|---|")
    for title, (own, key, peer, bound, target) in TARGETS.items():
        if (ours := median(own, key)) and (theirs := median(peer, key)):
            ratio = ours / theirs
            met = ratio >= target if bound == "min" else ratio <= target
            verdict = "met" if met else "MISSED"
            print(f"| {title} | {peer} | {ratio:.2f} | {bound} {target} | {verdict} |")
