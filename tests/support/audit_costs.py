"""Checking that what is reserved of each budget is what running tries hold."""

from collections import Counter
from decimal import Decimal


def assert_reservations_match(read_hash, records, runs):
    """`read_hash` gives a key's fields. `records` are the tasks', by id."""
    held = Counter()
    for id in (id for id, record in records.items() if "running_tries" in record):
        for stored in read_hash(f"tries:{id}").values():
            each = dict(line.split(" ", 1) for line in stored.split("\n"))
            words = each.get("accounts", "").split()
            for account in zip(words[::2], words[1::2], strict=True):
                held[(*account, "all")] += Decimal(each["reserved"])
                held[(*account, "guessed")] += Decimal(each["reserved"]) * ("is_guess" in each)
    totals = {("resource", name): line for name, line in read_hash("reserved_costs").items()}
    totals |= {("task", id): record.get("reserved") for id, record in records.items()}
    totals |= {("run", id): read_hash(f"run:{id}").get("reserved") for id in runs}
    stored = Counter(
        {
            (*account, part): Decimal(amount)
            for account, line in totals.items()
            for part, amount in zip(("all", "guessed"), (line or "0 0").split(), strict=True)
        }
    )
    assert stored == held
