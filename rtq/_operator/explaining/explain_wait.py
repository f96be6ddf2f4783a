"""One thing that a task waits for, in plain words."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime

from rtq._calls.calls import COMMAND
from rtq._connections.ops import Op
from rtq._declarations.slips import is_one_slip
from rtq._models.tasks import TaskInfo, Wait
from rtq._operator.advice import Advice, NextStep, step
from rtq._operator.explaining import deadlock, explain_budget
from rtq._operator.fleet import resources
from rtq._operator.tasks import excerpts, waits
from rtq._store import fleet
from rtq._wording import phrases
from rtq._wording.tries import with_tries
from rtq._wording.words import one_line, relative

_MAX_QUESTION = 2000
_HOLDERS_NAMED = 3
_STEPS_SEARCHED = 50
_USE_SPAWN = "Start such tasks with ctx.spawn, whose result() frees the slot while it waits."


def deadline(wait: Wait, now: datetime) -> str:
    return f" The wait times out {relative(wait.until, now)}." if wait.until else ""


def explain_wait(info: TaskInfo, wait: Wait, now: datetime) -> Op[Advice]:
    when = relative(wait.until, now) if wait.until else ""
    if (name := waits.step_in_line(wait)) is not None:
        cause = yield from explain_wait(info, replace(wait, text=None), now)
        return cause._replace(words=f"Its step {name!r} waits to start. {cause.words}")
    if wait.kind == "backoff" and wait.text:
        return (yield from _backoff_of_step(info, wait.text, when))
    if wait.kind == "breaker":
        return (yield from _breaker(wait.subject or "", now))
    if wait.kind == "budget":
        return (yield from explain_budget.explain_wait(wait, when))
    if wait.kind in ("concurrency", "rate"):
        return (yield from _limit(wait, when))
    if wait.kind == "slot":
        return (yield from _slot(info))
    if wait.kind == "no_worker":
        return (yield from _no_worker(info, wait.subject or ""))
    return _of_the_task(info, wait, when, now) or _of_the_fleet(info, wait, when)


def _backoff_of_step(info: TaskInfo, name: str, when: str) -> Op[Advice]:
    latest = (yield from excerpts.steps(info.id, _STEPS_SEARCHED)).numbered.values()
    failing = (each for each in latest if each.name == name and each.error and not each.ended_at)
    said = next((f" with {one_line(each.error)}{with_tries(each)}" for each in failing), "")
    words = f"Its step {name!r} failed{said}. After the step's backoff, it is tried again {when}."
    return Advice(words)


def _breaker(name: str, now: datetime) -> Op[Advice]:
    breaker = yield from resources.breaker(name)
    cause, probe = phrases.breaker_cause(breaker.cause), resources.next_probe(breaker, now)
    words = f"The breaker of {name} was opened by {cause}, and {probe or 'has just closed'}."
    return Advice(f"{words} {phrases.BREAKER_HEALS}")


def _slot(info: TaskInfo) -> Op[Advice]:
    if not (yield from deadlock.over_slots(info)):
        return Advice("Nothing blocks it. It waits for a worker to have a free slot.")
    words = (
        "This is a deadlock: every slot that could run it is used by a handler that is blocked in "
        "result(), waiting for a task that needs one of those slots."
    )
    return Advice(f"{words} {_USE_SPAWN} For now, add a worker.", _start_worker(info))


def _no_worker(info: TaskInfo, handler: str) -> Op[Advice]:
    words = f"No live worker has the handler {handler} and takes the queue {info.queue}."
    served = {
        q for each in (yield from fleet.workers()) if handler in each.handlers for q in each.queues
    }
    if meant := next((each for each in sorted(served) if is_one_slip(info.queue, each)), None):
        words += (
            f" If you meant the queue {meant}, cancel and purge the task, and enqueue it again."
        )
    return Advice(words, _start_worker(info))


def _start_worker(info: TaskInfo) -> NextStep:
    how = {"allow_commands": True} if info.name == COMMAND else {"app": None}
    return step("worker", **how, queue=info.queue)


def _limit(wait: Wait, when: str) -> Op[Advice]:
    name = wait.subject or ""
    (resource,) = yield from resources.usage([name])
    limit = next((each for each in resource.limits if each.kind == wait.kind), None)
    use = f": {limit.used or 0:,.15g} of {resources.size(limit)}" if limit else ""
    if wait.kind == "rate":
        return Advice(f"{name} is at its rate limit{use}. More of it frees {when}.")
    more = " and others" * (len(wait.tasks) > _HOLDERS_NAMED)
    holders = ", ".join(sorted(wait.tasks)[:_HOLDERS_NAMED])
    words = f"{name} is at its concurrency limit{use}, in use by {holders}{more}."
    are_all = len(wait.tasks) < waits.MAX_LISTED
    if are_all and (yield from deadlock.over_limit(name, wait.tasks)):
        why = f"each of them is blocked in result(), waiting for a task that needs {name} too"
        cancel = step("cancel", id=min(wait.tasks))
        return Advice(f"{words} This is a deadlock: {why}. {_USE_SPAWN}", cancel)
    look = step("why", id=min(wait.tasks)) if wait.tasks else step("resources", resource=name)
    return Advice(f"{words} It goes on by itself as their attempts end.", look)


def _of_the_task(info: TaskInfo, wait: Wait, when: str, now: datetime) -> Advice | None:
    """Waits that the task's options or its handler chose."""
    subject, last = wait.subject or "", info.attempts[-1] if info.attempts else None
    match wait.kind:
        case "question":
            asks = f"It asks a person: {waits.quoted(wait, _MAX_QUESTION)}"
            words = f"{asks} Approve or reject question {subject}.{deadline(wait, now)}"
            return Advice(words, waits.ending_step(info, wait))
        case "signal":
            words = f"It waits for the signal {subject}.{deadline(wait, now)}"
            return Advice(words, waits.ending_step(info, wait))
        case "sleep":
            name = f" ({subject})" if subject else ""
            return Advice(f"It sleeps{name}, and wakes {when}, at ", moment=wait.until or now)
        case "date" if subject == "debounce":
            words = f"It is debounced. Unless an enqueue postpones it, it may start {when}, at "
            return Advice(words, moment=wait.until or now)
        case "date":
            return Advice(f"It is delayed, and may start {when}, at ", moment=wait.until or now)
        case "backoff" | "deferral" if last:
            ending = f"Attempt {last.number} ended as {last.outcome} ({one_line(last.error)})"
            tally = f"{info.failures} of {info.max_failures} failures so far"
            return Advice(f"{ending}. After its {wait.kind} it runs again {when}; {tally}.")
        case "approval":
            approve = waits.ending_step(info, wait)
            if last and last.outcome == "deferred":  # The handler asked, and may want a reply.
                approve = step("approve", **approve.arguments, note=None)
            said = f" It last said: {info.progress}" if info.progress else ""
            return Advice(f"It waits for a person's approval.{said}", approve)
    return None


def _of_the_fleet(info: TaskInfo, wait: Wait, when: str) -> Advice:
    subject = wait.subject or ""
    match wait.kind:
        case "stopping":
            return Advice(f"Its last attempt, on worker {subject}, has yet to stop.")
        case "paused" if wait.text == "handler":
            return Advice(f"Its handler, {subject}, is paused.", waits.ending_step(info, wait))
        case "paused":
            return Advice(f"Its queue, {subject}, is paused.", waits.ending_step(info, wait))
        case "turn" if wait.tasks == [info.id]:
            return Advice(f"It is next in line for {subject}.")
        case "turn":
            words = (
                f"Task {wait.tasks[0]} is ahead of it, and has reserved what {subject} has free."
            )
            return Advice(words, step("why", id=wait.tasks[0]))
        case "sequence" if wait.tasks:
            first, *between = wait.tasks
            words = f"It waits in the sequence {subject}, where task {first} has the turn."
            return Advice(words + "".join(f" Task {id} is just ahead of it." for id in between))
        case "tenant":
            whose = f"the tenant {subject}" if subject else "the tasks with no tenant"
            return Advice(f"Task {wait.tasks[0]} goes next, to give {whose} a fair share.")
        case "fix":
            probe = f"One task probes that build {when}" if when else "A task is probing that build"
            words = (
                f"It waits for a fix, and has not failed: {wait.text}, where {info.name} has never "
                f"succeeded. Roll back or deploy a fix, and it starts with no command. {probe}."
            )
            return Advice(words, step("list", held=True, name=info.name))
        case "isolation":
            return Advice(
                "It has lost two workers, so it may be what killed them. A worker runs only one "
                "such task at a time, and this one waits for its turn."
            )
    words = f"It waits for: {' '.join(filter(None, [wait.kind, subject, when]))}."
    return Advice(words, step("show", id=info.id))
