"""The handler has returned or raised: what is stored or forgotten, and how the attempt ends."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from rtq._attempts.endings import AttemptEnded, Fatal, Suspended
from rtq._attempts.reports import Report, failure_report
from rtq._calls.calls import lines
from rtq._core.text import describe
from rtq._replay.activity import Flow, Settle
from rtq._replay.divergence import token_of
from rtq._replay.entries import Entry
from rtq._replay.escapes import Verdict
from rtq._replay.failures import failure_of, is_deferral, related
from rtq._replay.journal import Journal

_MAX_RUNS_AGAIN = 200


def binding_error(
    binding: Sequence[BaseException], error: BaseException | None
) -> BaseException | None:
    """The error that ends the attempt: `error`, or a `Fatal` or a `Defer` that was caught."""
    raised = [each for each in binding if each.__traceback__]
    if not raised or isinstance(error, asyncio.CancelledError | AttemptEnded):
        return error
    within = dict(related(error))
    if any(not within.get(each, True) for each in raised):
        return error
    # An `except` block that handles the Fatal or Defer may still suspend, or have a step fail.
    # Then that ending stands, and the replay reaches the block again.
    goes_on = any(isinstance(e, Suspended) or failure_of(e) for e in within if not within[e])
    caught = [each for each in raised if not (goes_on and each in within)]
    return min(caught, key=is_deferral, default=error)


def close(journal: Journal, error: BaseException | None) -> Flow[None]:
    """Stop the open waits. Let the steps in flight finish, since they are being paid for."""
    activity = journal.activity
    activity.tree.has_handler_ended = True
    if journal.open_waits and not activity.has_stopped:
        yield Settle(3)  # Let any cancels that the handler has requested take effect.
    if error is None and journal.open_waits and not activity.has_stopped:
        wait = next(iter(journal.open_waits))
        problem = f"the handler returned while its {wait} was still open; await it, or cancel it"
        journal.fatal = journal.fatal or Fatal(problem)
    if isinstance(error, asyncio.CancelledError) and not activity.is_suspended:
        activity.cut_short()
    activity.close()
    yield from activity.drain()


def conclude(journal: Journal, error: BaseException | None) -> Flow[Report | None]:
    """Make the attempt's last writes. A returned report replaces the handler's own ending."""
    yield from close(journal, error)
    activity = journal.activity
    if activity.is_cut_short or isinstance(error, AttemptEnded):
        return None
    journal.divergence.check_given_up()
    ending = journal.safe_points.ending
    if ending and ending.outcome in ("held", "cancelled"):
        return (yield from _end_early(journal, ending))
    is_unwound = error is None or any(isinstance(e, Suspended) for e, _ in related(error))
    verdict = journal.escapes.judge(error) if error else Verdict()
    # The attempt may have suspended while an error was propagating. That error then wins.
    is_binding = error in journal.safe_points.binding
    suspends = activity.is_suspended and not is_binding and (is_unwound or not verdict.escaping)
    if not suspends:
        if error and verdict.answered:
            yield from journal.writer.flush()
            return _cannot_retry(journal, *verdict.answered, error)
        _forget(journal, verdict)
    if suspends and ending and not journal.fatal:
        return (yield from _end_early(journal, ending))
    if journal.facts.in_sandbox and error is None and activity.calls:
        journal.save_effects(always=True)  # For the sandbox's replay.
    yield from journal.writer.flush()
    if journal.fatal:
        return failure_report("error", describe(journal.fatal), kind="Fatal", fatal=1)
    if suspends:
        return Report("suspended", journal.stored_effects(), lines(journal.suspension.fields()))
    return _ending_at_once(journal, verdict, error) if error else None


def _ending_at_once(journal: Journal, verdict: Verdict, error: BaseException) -> Report | None:
    """If a step's final error has escaped, another attempt would only give it more tries."""
    outcomes = {each.outcome for each in verdict.escaping if each.is_final}
    if not outcomes:
        return None
    report = journal.facts.classify(error)
    if report.outcome not in {"error", *outcomes}:  # The handler answered it, as with a `Defer`.
        return None
    # The step's row is forgotten, so that a retry starts afresh. So the error tells of its tries.
    most = max(verdict.escaping, key=lambda each: each.failures)
    tries = f" (the step {most.entry.name!r} failed {most.failures} times)" * (most.failures > 1)
    # An ordinary error still counts towards the hold of a build, although it ends the task.
    is_ordinary = report.outcome != "outage" and "fatal" not in report.named_fields
    fields = report.named_fields | {"fatal": 1, "step_gave_up": 1 if is_ordinary else None}
    return failure_report("error", report.error + tries, report.traceback, **fields)


def _end_early(journal: Journal, ending: Report) -> Flow[Report]:
    journal.save_effects(always=ending.outcome == "interrupted")
    yield from journal.writer.flush()
    return ending


def _forget(journal: Journal, verdict: Verdict) -> None:
    # In a replay, forgotten calls would look new, and would block. They could then fill a thread
    # pool. So the task notes that they were made before, and the replay lets them run.
    in_branches = [e for e in verdict.forgotten if e.is_admitted and e.place.branch.parent]
    tokens = list(dict.fromkeys(map(token_of, in_branches)))
    journal.writer.forget(verdict.forgotten, " ".join(tokens[:_MAX_RUNS_AGAIN]))


def _cannot_retry(journal: Journal, failed: Entry, answer: Entry, error: BaseException) -> Report:
    report = journal.facts.classify(error)
    problem = (
        f"the handler completed the {answer} after the {failed} had failed, so a plain retry would "
        "leave one of them wrong; retry with --from-step to choose where to start again. "
        f"{report.error}"
    )
    return failure_report(
        "error", problem, report.traceback, kind="Fatal", fatal=1, needs_from_step=1
    )
