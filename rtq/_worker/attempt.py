"""An attempt, from its claim until Redis has accepted its ending."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field

from rtq._api.job import Job
from rtq._attempts.reports import Report
from rtq._connections.ops import handler_of
from rtq._store.attempt_context import AttemptContext
from rtq._store.work import Claim
from rtq._wording import logs
from rtq._worker.runner import Runner


@dataclass(slots=True, eq=False)
class ClaimedAttempt:
    job_id: int
    id: str
    claim: Claim
    shares_a_loop: bool
    build: str = ""
    """The build that Redis knew its worker by when the attempt was claimed."""
    context: AttemptContext | None = None
    runner: Runner | None = None
    started_at: float = 0.0
    """When its timeout began: at its start, or when it was last idle in a durable wait."""
    heard_at: float = 0.0
    """When it last gave a sign of progress; infinity while it waits for Redis."""
    in_line_until: float = 0.0
    """Until when it counts as waiting for a step's turn, which is no stall either."""
    emitted: int = 0
    last_update: int = 0
    """The number of its last awaited write that Redis has acknowledged."""
    has_logged_refusal: bool = False
    refused_ending: Report | None = None
    """Its real ending, if Redis refused that and an error is being sent instead."""
    takes_notices: bool = False
    """Its handler is durable, and will end the attempt at a safe point; see notices.py."""
    notice_request: int = 0
    """Its request for a notice, while that is unanswered."""
    is_revoked: bool = False
    """Its task has ended, but its steps in flight may still be stored."""
    timer: asyncio.TimerHandle | None = None
    step_timers: dict[str, asyncio.TimerHandle] | None = None
    """For its running steps that have a `timeout`, by their rows' keys."""
    stopped_with: Report | None = None
    """What to report in place of its own ending, once it has been told to stop."""
    is_stuck: bool = False
    """It has had its time to stop, and has not."""
    in_doubt_since: float | None = None
    """Set once its handler has ended, and it waits only for work that may be a neighbour's."""
    excuse: str = ""
    """If set, why a failure of this attempt is the fault of another attempt in its runner."""
    report: Report | None = None
    """How it ended. None until then."""
    successor: ClaimedAttempt | None = field(default=None, repr=False)
    """A new claim of the same task, which starts when this one has stopped."""
    partition_timer: asyncio.TimerHandle | None = None
    """With `stop_on_partition`: stops it unless its lease is renewed first."""

    def job(self) -> Job:
        claim = self.claim
        return Job(
            self.job_id,
            self.id,
            claim.lane,
            claim.payload,
            claim.attempt,
            claim.failures,
            self.context,
            claim.details,
        )

    def answer(self, request: int, value: object) -> None:
        """`request` is 0 if the attempt waits for no answer."""
        if request and self.runner:
            self.runner.answer(request, value)

    def about(self) -> dict[str, object]:
        return logs.about(self.id, handler_of(self.claim.lane), self.claim.attempt)
