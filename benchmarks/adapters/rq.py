"""RQ: SimpleWorker, or the default forking worker with fork=1. Results are not kept."""

from redis import Redis
from rq import Queue, Retry, SimpleWorker, Worker

from benchmarks import probe

FORK = probe.knob("fork", 0)
PACKAGES = ("rq", "redis", "hiredis")
HANDLERS = ("sync",)
TASKS = probe.knob("tasks", 100 if FORK else 400)

connection = Redis.from_url(probe.URL)
queue = Queue(connection=connection)
retry = Retry(max=3)  # without it, a dead worker's job fails instead of running again


def noop(data: str) -> None:
    probe.hit(data)


def enqueue(data: str) -> None:
    queue.enqueue(noop, data, result_ttl=0, retry=retry)


def enqueue_many(batch: list[str]) -> None:
    queue.enqueue_many([Queue.prepare_data(noop, (d,), result_ttl=0, retry=retry) for d in batch])


def work() -> None:
    kind = Worker if FORK else SimpleWorker
    kind([queue], connection=connection, log_job_description=False).work(logging_level="ERROR")
