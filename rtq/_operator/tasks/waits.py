"""What a task waits for, and the way from one waiting task to the next."""

from __future__ import annotations

from rtq._codec.values import to_json
from rtq._connections.ops import Op
from rtq._core.text import clip
from rtq._models.tasks import FINISHED, TaskInfo, Wait
from rtq._operator.advice import NO_QUESTION, NextStep, step
from rtq._operator.secrets import masked_tasks
from rtq._store import tasks
from rtq._store.holds import wait_for_fix as wait_for_fix
from rtq._wording.words import one_line, value_text

MAX_DEPTH = 20_000
MAX_LISTED = 10
"""Redis lists at most this many of a task's waits or a limit's holders. There may be more."""
ON_TASKS = ("parent", "task", "result")
_FROM_OUTSIDE = ("fix", "question", "signal")
_ABOUT_CHARS, _ABOUT_LINES, _ABOUT_ON_ONE_LINE = 4000, 40, 80


def subjects(info: TaskInfo, *kinds: str) -> list[str]:
    return sorted({wait.subject or "" for wait in info.waiting_on if wait.kind in kinds})


def awaited_ids(info: TaskInfo) -> list[str]:
    """The tasks that it waits for, including the one that has its sequence's turn."""
    ahead = (id for wait in info.waiting_on if wait.kind == "sequence" for id in wait.tasks[:1])
    return [*subjects(info, *ON_TASKS), *ahead]


def step_in_line(wait: Wait) -> str | None:
    """The name of the step, if it is one that waits for its own needs."""
    return wait.text if wait.kind in ("breaker", "concurrency", "rate", "turn") else None


def question(info: TaskInfo) -> Wait | None:
    return next((wait for wait in info.waiting_on if wait.kind == "question"), None)


def question_id(info: TaskInfo) -> str:
    """The id that an answer must give, so that it cannot answer a later question by mistake."""
    posed = question(info)
    return (posed and posed.subject) or NO_QUESTION


def quoted(question: Wait, limit: int) -> str:
    return f'"{one_line(question.text, limit)}"'


def in_brief(question: Wait, limit: int) -> str:
    """A question and what it is about, on one line."""
    about = "" if question.about is None else f" about {value_text(question.about, limit)}"
    return quoted(question, limit) + about


def about_lines(question: Wait) -> list[str]:
    """What a question is about. Each line is marked as a quote, so none can pass for rtq's own."""
    if (about := question.about) is None:
        return []
    whole = about if isinstance(about, str) else to_json(about, ascii_only=False)
    if not isinstance(about, str) and len(whole) > _ABOUT_ON_ONE_LINE:
        whole = to_json(about, ascii_only=False, indent=2)
    lines = clip(whole, _ABOUT_CHARS).splitlines() or [""]
    shown = [f"> {line}" for line in lines[:_ABOUT_LINES]]
    if len(whole) > _ABOUT_CHARS or len(lines) > _ABOUT_LINES:
        shown.append(f"That is only the start of {len(whole):,} characters. The JSON has them all.")
    return shown


def needs_a_person(info: TaskInfo) -> bool:
    """Is it held for a fix, asking a question, or waiting for nothing but approval?"""
    return bool(info.hold or question(info)) or waits_only_for_approval(info)


def waits_only_for_approval(info: TaskInfo) -> bool:
    return [wait.kind for wait in info.waiting_on] == ["approval"]


def needs_help(info: TaskInfo) -> bool:
    """Is it stuck until someone fixes it, answers it, signals it or starts a worker?"""
    return bool(subjects(info, "fix", "question", "approval", "signal", "no_worker"))


def ending_step(info: TaskInfo, wait: Wait) -> NextStep:
    """What ends a wait for an answer, an approval, a signal or a paused queue or handler."""
    if wait.kind == "paused":
        return step("resume", **{"handler" if wait.text == "handler" else "queue": wait.subject})
    if wait.kind == "signal":
        return step("send", id=info.id, signal=wait.subject or "")
    return step("approve", id=info.id, question=question_id(info))


def _urgency(info: TaskInfo) -> int:
    """Lowest for the task that is least likely to continue by itself."""
    if info.state in FINISHED:
        return 4
    if info.hold:
        return -1
    if subjects(info, "question", "approval"):
        return 0
    if subjects(info, "fix", "signal", "no_worker", "paused", "breaker"):
        return 1
    return 2 if awaited_ids(info) else 3


def root_of(info: TaskInfo) -> Op[tuple[TaskInfo, list[str]]]:
    """Follow parents and awaited tasks to one that waits for something else.

    If they lead in a circle, this also returns its ids.
    """
    root, path, circle = info, {info.id: None}, list[str]()
    while len(path) < MAX_DEPTH and (root is info or not subjects(root, *_FROM_OUTSIDE)):
        awaited = yield from tasks.infos(awaited_ids(root))
        if not awaited:
            break
        root = min(awaited, key=lambda each: (_urgency(each), each.enqueued_at))
        if root.id in path:
            ids = list(path)
            circle = ids[ids.index(root.id) :]
            break
        path[root.id] = None
    # Only the root is masked. Masking each task on the way would double a long chain's calls.
    return root if root is info else (yield from masked_tasks([root]))[0], circle
