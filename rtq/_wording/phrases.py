"""Events in plain words, each with the command to run next."""

from __future__ import annotations

import shlex

from rtq._core.text import plural
from rtq._core.units import format_duration
from rtq._models.fleet import Event


def command(verb: str, subject: str | list[str] | None = None, *flags: str) -> str:
    """A command line that is safe to paste, whatever its subjects hold."""
    subjects = [subject] if isinstance(subject, str) else subject or []
    is_like_a_flag = any(each.startswith("-") for each in subjects)
    words = [*flags, "--", *subjects] if is_like_a_flag else [*subjects, *flags]
    return " ".join(["rtq", verb, *map(shlex.quote, words)])


def breaker_cause(cause: str | None) -> str:
    cause = cause or ""
    if cause.startswith("failures "):
        return f"tasks failing with {cause.removeprefix('failures ')}"
    return {"outage": "outage errors", "operator": "an operator"}.get(cause, cause)


def describe(event: Event) -> tuple[str, str | None]:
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
            return (
                f"{count} failed because {subject} did not complete",
                why,
            )
        case "task_orphaned":
            return f"{task} was orphaned: worker {details['worker']} went silent", why
        case "tasks_held":
            # The problem names users' steps, so it is read with `why`.
            words = f"tasks of {details['name']} are held for a fix, with the cause {subject}"
            return f"{words}; the first is {details['task']}", command("why", details["task"])
        case "signals_unread":
            unread = plural(int(details["count"]), "signal")
            return f"{task} completed with {unread} unread", command("show", subject)
        case "task_retried" if "choice" in details:
            return f"task {subject} retried with --{details['choice'].replace('_', '-')}", None
        case "record_lost":
            return f"the record of {task} was deleted from Redis", "rtq doctor"
        case "data_lost":
            words = f"Redis has lost data that worker {subject} stored"
            return f"{words}: tasks may be missing, or may run again", "rtq doctor"
        case "approval_needed" if "question" in details:
            # Its text is users' data, and should be read before it is answered.
            return f"{task} asks a question", why
        case "approval_needed":
            return f"{task} waits for approval", command("approve", subject)
        case "breaker_opened" | "breaker_reopened":
            verb, span = (
                event.kind.removeprefix("breaker_"),
                format_duration(int(details["for_ms"]) / 1000),
            )
            return (
                f"breaker {subject} {verb} for {span}, by {breaker_cause(details['cause'])}",
                "rtq breaker list",
            )
        case "breaker_closed":
            return f"breaker {subject} closed: {details['cause']}", None
        case "no_worker":
            waiting = plural(int(details["count"]), "ready task")
            return f"queue {subject} has {waiting} and no live worker for them", "rtq workers"
        case "tick_skipped":
            return f"schedule {subject} skipped a tick: its last task is unfinished", command(
                "why", details["task"]
            )
    noun, *rest = event.kind.split("_")
    return " ".join([noun, subject, *(["was", "lost"] if rest == ["lost"] else rest)]), None


TRIMMED = (
    "retention has removed its arguments, steps, stream and output, to keep finished work within "
    "retention(size=)"
)
"""What reports say of a task or a run that is trimmed."""
