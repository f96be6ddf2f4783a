"""The messages between a worker and a runner, in the order of a runner's life."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import Any

from rtq._api.job import Job
from rtq._attempts.messages import Message
from rtq._attempts.reports import Report

# From the worker.


class LoadApp(Message, kind="load_app"):
    app: str | None
    url: str | None
    namespace: str | None
    build: str | None
    log_level: str
    log_format: str
    concurrency: int
    max_memory: int | None
    scratch: str | None
    is_first: bool
    must_locate: bool
    has_shared_seed: bool
    is_check: bool


class Proceed(Message, kind="proceed"):
    """Answers `Located` and `Imported`."""


class EnterAsyncMode(Message, kind="enter_async_mode"):
    """The runner is in `process` mode until it gets this."""


class RunJobs(Message, kind="run_jobs"):
    jobs: list[Job]

    def __post_init__(self) -> None:
        self.jobs = list(map(Job._make, self.jobs))  # msgpack delivers tuples as lists.


class StopJob(Message, kind="stop_job"):
    job_id: int
    kill_after: float


class Finish(Message, kind="finish"):
    """No more jobs will come. The runner answers `Finished`."""


# From a runner, about itself.


class StartFailed(Message, kind="start_failed"):
    """The app's import has raised, or after `Imported`, a lifespan has."""

    why: str
    traceback: str


class Located(Message, kind="located"):
    """Where the app keeps its tasks. Only the worker's first runner sends this."""

    url: str
    namespace: str
    is_empty: bool
    """The app has no handler, and no lifespan that might add one."""


class Imported(Message, kind="imported"):
    """The app has lifespans, so from now on the runner needs more time to exit."""


class Ready(Message, kind="ready"):
    manifest: dict[str, Any]
    vault: tuple[str, Sequence[str]] = field(repr=False)
    """The blob store's URL, and the keys. This socket is the only way by which keys travel."""


class Retire(Message, kind="retire"):
    """The runner must get no more jobs."""

    why: str


class Reserve(Message, kind="reserve"):
    """The runner must get only the jobs of this lane's handler."""

    lane: bytes


class NeedsRestart(Message, kind="needs_restart"):
    """The side work of the runner's attempt will end only when the process does."""


class HasLeftovers(Message, kind="has_leftovers"):
    """`Finished` will be late, as completed attempts have left threads or pool calls running."""


class Finished(Message, kind="finished"):
    """The runner can exit without cutting work short."""


class LeftLifespans(Message, kind="left_lifespans"):
    """Sent after the worker has closed its end of the socket."""


# From a runner, about attempts.


class FromAttempt(Message, kind="from_attempt"):
    """Carries a write or a read. `request` is 0 if the attempt wants no answer."""

    job_id: int
    request: int
    plain: tuple[str, dict[str, Any]]


class Starved(Message, kind="starved"):
    """When the attempt was told to stop, it was waiting for a full pool."""

    job_id: int


class Lingering(Message, kind="lingering"):
    """The handler has ended, but its side work has not."""

    job_id: int
    report: Report
    is_in_doubt: bool = False
    """The work that still runs may be another attempt's, or a library's background helper."""

    def __post_init__(self) -> None:
        self.report = Report._make(self.report)


class StoppedShared(Message, kind="stopped_shared"):
    """Side work of one attempt was stopped, and other attempts may have relied on it."""

    unharmed: list[int]
    """The jobs whose handlers had ended by then."""


class JobsDone(Message, kind="jobs_done"):
    reports: Sequence[tuple[int, Report]]
    """Each with its job's id."""

    def __post_init__(self) -> None:
        self.reports = [(job_id, Report._make(report)) for job_id, report in self.reports]
