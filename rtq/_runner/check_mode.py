"""A runner of `rtq check`. It runs no step, and its process cannot write to Redis."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping
from typing import Any

from rtq._api.app import App
from rtq._api.execution import Execution
from rtq._api.job import Job
from rtq._attempts.messages import Channel
from rtq._attempts.reports import Report, failure_report
from rtq._connections import caller
from rtq._connections.ops import handler_of
from rtq._core.errors import InvalidInput
from rtq._replay.check_journal import ALL_REPLAYED, CheckJournal
from rtq._replay.failures import related
from rtq._runner.execute import Executor, RunAsync

_WOULD_WRITE = "The replay stopped where the handler would write to Redis."


def prepare_process() -> None:
    """Call this before the app is imported."""
    caller.ScriptCaller.refuses_writes = True
    os.dup2(2, 1)  # The command's own output may be JSON.


class CheckExecutor(Executor):
    def __init__(
        self, app: App, channel: Channel, built_in: Mapping[str, Callable[..., Any]], build: str
    ) -> None:
        super().__init__(app, channel, built_in, build, is_checking=True, journal=self._open)
        self._journal: CheckJournal | None = None
        """That of the current replay. A runner has one at a time."""

    def _open(self, *args: Any) -> CheckJournal:
        self._journal = CheckJournal(*args)
        return self._journal

    def run(self, job: Job, run_async: RunAsync = asyncio.run) -> Report:
        return self._replay(job, run_async) if job.context else self._check_arguments(job)

    def _replay(self, job: Job, run_async: RunAsync) -> Report:
        self._journal = None
        report = super().run(job, run_async)
        if report.outcome != "suspended" or not self._journal:
            return report
        why = self._journal.why_unfinished()
        return failure_report("interrupted", why or ALL_REPLAYED, uncharged=1)

    def _check_arguments(self, job: Job) -> Report:
        signature = self._handlers[handler_of(job.lane)].signature
        vault = self._client.vault
        try:
            signature.parameters.check(
                *vault.within_limit(signature.decode, vault.load(job.payload))
            )
        except InvalidInput as error:
            return failure_report("held", str(error))
        except Exception as error:  # A model's own validator may raise anything.
            return self._host.classify(error, job.lane)
        return failure_report("interrupted", ALL_REPLAYED, uncharged=1)

    def _report(self, execution: Execution, result: bytes, error: BaseException | None) -> Report:
        if any(isinstance(each, caller.WriteInCheck) for each, _ in related(error)):
            return failure_report("interrupted", _WOULD_WRITE, uncharged=1)
        return super()._report(execution, result, error)

    def _log(self, execution: Execution, error: BaseException) -> None:
        """The command reports each cause once."""
