"""Celery: late acknowledgement, no result backend, no events, gossip or mingle."""

from celery import Celery, group

from benchmarks import probe

PACKAGES = ("celery", "kombu", "redis", "hiredis")
HANDLERS = ("sync",)
TASKS = probe.knob("tasks", 2000)
POOL = probe.knob("pool", "solo")
CONCURRENCY = probe.knob("concurrency", 1)

app = Celery("bench", broker=probe.URL)
app.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_ignore_result=True,
    worker_prefetch_multiplier=probe.knob("prefetch", 128),
    worker_disable_rate_limits=True,
)


@app.task(name="noop")
def noop(data: str) -> None:
    probe.hit(data)


def enqueue(data: str) -> None:
    noop.delay(data)


def enqueue_many(batch: list[str]) -> None:
    group([noop.s(data) for data in batch]).apply_async()


def work() -> None:
    quiet = ["--loglevel=ERROR", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", f"--pool={POOL}", f"--concurrency={CONCURRENCY}", *quiet])
