import os

from tests.support.rig import waits
from tests.support.waiting import in_state, until

# Large enough for a blob, even when compressed.
DOCUMENT = os.urandom(50_000).hex()


def suspended_order(shop, id, text="", **options):
    task = shop.task("order", text + DOCUMENT, id=id, **options)
    until(lambda: waits(task) == [("signal", "go")])
    return task


def tasks_in_every_state(shop, prefix="", **options):
    """Each task has its state for its id. The running one runs until the flag `sent` is up."""
    shop.task("note", prefix, id=f"{prefix}completed", **options).result(30)
    in_state(shop.task("broken", prefix, id=f"{prefix}failed", **options), "failed")
    suspended_order(shop, f"{prefix}suspended", prefix, **options)
    shop.task("note", prefix, id=f"{prefix}scheduled", delay="1d", **options)
    running = shop.task("transfer", id=f"{prefix}running", **options)
    until(lambda: shop.effects(running.id))
