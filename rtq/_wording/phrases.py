"""Events in plain words, each with the command to run next."""

from __future__ import annotations

import shlex

from rtq._core.text import plural
from rtq._core.units import format_duration
from rtq._models.fleet import Event
from rtq._wording import target


def command(verb: str, subject: str | list[str] | None = None, *flags: str) -> str:
    """A command line that is safe to paste, and reaches the same queue as the running command."""
    subjects = [subject] if isinstance(subject, str) else subject or []
    names, options = [*map(shlex.quote, subjects)], [*map(shlex.quote, flags), *target.flags()]
    is_like_a_flag = any(each.startswith("-") for each in subjects)
    words = [*options, "--", *names] if is_like_a_flag else [*names, *options]
    return " ".join(["rtq", verb, *words])


def breaker_cause(cause: str | None) -> str:
    """What opened a breaker, from its stored code: "outage", "operator" or "failures CLASS"."""
    cause = cause or ""
    if cause.startswith("failures "):
        return f"tasks failing with {cause.removeprefix('failures ')}"
    return {"outage": "outage errors", "operator": "an operator"}.get(cause, cause)


def build_problem(build: str, cause: str | None) -> str:
    """Why a build is held for a handler, from its breaker's cause."""
    kind = "an error" if cause == "operator" else (cause or "").removeprefix("failures ")
    return f"tasks fail with {kind} on build {build}"


def describe(event: Event) -> tuple[str, str | None]:
    """What happened, and the command to run next, if there is one."""
    subject, details = event.subject, event.details
    task, why = f"task {subject} ({details.get('name')})", command("why", subject)
    match event.kind:
        case "task_failed":
            error = f", {details['error']}" if "error" in details else ""
            signals = int(details.get("unread_signals", 0))
            unread = f", with {plural(signals, 'signal')} unread" if signals else ""
            return f"{task} failed for good: {details['reason']}{error}{unread}", why
        case "dependants_failed":
            count = plural(int(details["count"]), "task")
            return f"{count} failed because {subject} did not complete", why
        case "task_orphaned":
            return f"{task} was orphaned: worker {details['worker']} went silent", why
        case "tasks_held":
            # The problem quotes users' steps, so it stays out of notifications. `why` shows it.
            words = f"tasks of {details['name']} are held for a fix, with the cause {subject}"
            return f"{words}; the first is {details['task']}", command("why", details["task"])
        case "signals_unread":
            unread = plural(int(details["count"]), "signal")
            return f"{task} completed with {unread} unread", command("show", subject)
        case "task_retried" if "choice" in details:
            return f"task {subject} retried with --{details['choice'].replace('_', '-')}", None
        case "record_lost":
            return f"the record of {task} was deleted from Redis", command("doctor")
        case "data_lost":
            words = f"Redis has lost data that worker {subject} stored"
            return f"{words}: tasks may be missing, or may run again", command("doctor")
        case "approval_needed" if "question" in details:
            # The question is users' data, so it stays out too. Suggest reading it, not approving.
            return f"{task} asks a question", why
        case "approval_needed":
            return f"{task} waits for approval", command("approve", subject)
        case "breaker_opened" | "breaker_reopened" if "build" in details:
            still = "still " if event.kind == "breaker_reopened" else ""
            problem = build_problem(details["build"], details["cause"])
            words = f"a build is {still}held for {details['name']}: {problem}"
            return f"{words}. Other builds take its tasks, or they wait", command("status")
        case "breaker_closed" if "build" in details:
            words = f"build {details['build']} is no longer held for {details['name']}"
            return f"{words}: {details['cause']}", None
        case "breaker_opened" | "breaker_reopened":
            verb, cause = event.kind.removeprefix("breaker_"), breaker_cause(details["cause"])
            span = format_duration(int(details["for_ms"]) / 1000)
            words = f"breaker {subject} {verb} for {span}, by {cause}"
            if handlers := details.get("handlers"):
                words += f"; only tasks of {handlers.replace(' ', ', ')} wait for it"
            return words, None
        case "breaker_closed":
            return f"breaker {subject} closed: {details['cause']}", None
        case "limits_set":
            return f"limits of {subject} overridden", command("config")
        case "limits_cleared":
            return f"override of {subject} cleared", command("config")
        case "no_worker":
            waiting = plural(int(details["count"]), "ready task")
            return f"queue {subject} has {waiting} and no live worker for them", command("workers")
        case "tick_skipped" if "task" not in details:
            return f"schedule {subject} skipped a tick: its sequence is busy", None
        case "tick_skipped":
            words = f"schedule {subject} skipped a tick: its last task is unfinished"
            return words, command("why", details["task"])
    # Any other kind is worded from its name: "queue_paused" gives "queue default paused".
    noun, *rest = event.kind.split("_")
    return " ".join([noun, subject, *(["was", "lost"] if rest == ["lost"] else rest)]), None


BREAKER_HEALS = "A breaker closes by itself when a probe succeeds."

ABANDONED = "it was abandoned, and its work may have been done already"
"""What reports say of a task that `rtq cancel --abandon` has reached."""

TRIMMED = (
    "retention has removed its arguments, steps, stream and output, to keep finished work within "
    "retention(size=)"
)
"""What reports say of a task or a run that is trimmed."""
