"""Changing tasks and runs: retry, cancel, purge, approve and reject.

Make a `Change`, choose its `Targets` with `named` or `find`, and `apply` it. Between the two, a
front end can say how many tasks will change, and ask.
"""

from __future__ import annotations

import graphlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import groupby
from typing import NamedTuple, TypeAlias

from rtq._connections.ops import Op
from rtq._core import units
from rtq._core.errors import Damaged, InvalidState, TaskNotFound
from rtq._core.text import plural
from rtq._models.tasks import FINISHED, UNFINISHED, Reason, RunInfo, State, TaskInfo
from rtq._operator.advice import NO_QUESTION
from rtq._operator.tasks import queries, waits
from rtq._operator.tasks.holds import Choice
from rtq._operator.tasks.selection import Search, Selection
from rtq._store import actions, fleet, tasks
from rtq._store.actions import CancelledWithSpawner as CancelledWithSpawner
from rtq._store.actions import HasCompleted as HasCompleted
from rtq._store.actions import Manner, ParentFailed, Refusals
from rtq._store.requests import PAST as PAST
from rtq._store.requests import Intent as Intent
from rtq._store.requests import Stale as Stale
from rtq._wording.phrases import command
from rtq._wording.words import one_line, tally

keep_counted, counted = actions.keep_counted, actions.counted

ABANDON_REACH = ", with any subtasks, dependants and tasks that wait"

OnProgress: TypeAlias = Callable[[int], object]
"""Is called with the number of tasks dealt with since the last call."""


@dataclass(frozen=True)
class Targets:
    ids: list[str]
    """In the order in which to change them."""
    kinds: Counter[str] = field(default_factory=Counter)
    """What a filter found, such as "failed triage in default"."""
    questions: dict[str, str] = field(default_factory=dict)
    """The question that each task asked when a filter found it. The answer goes only to that."""
    causes: dict[str, str] = field(default_factory=dict)
    """The cause that each task was held for when a person saw it. It must still have that cause.
    For a task that waits for another build, this is the name of the build's hold."""
    left_out: int = 0
    """Held tasks that a filter found, and to which a choice does not apply."""
    spares_undos: bool = False
    """A filter found them that names no handler, so a cancel must leave out any undos."""


@dataclass(frozen=True)
class Change:
    verb: str
    states: Sequence[State]
    """The states that a filter looks in."""
    act: Callable[[Targets, Manner], Op[Refusals]]
    suits: Callable[[TaskInfo], bool] = lambda info: True
    children_first: bool = False
    """A parent's cancel fails its children, so children that are to be cancelled go first."""
    choice: Choice | None = None
    """With one, a filter finds only tasks that are held for a fix."""
    from_step: str | int | None = None
    """The name or number of the step that a retry goes back to."""
    abandon: bool = False
    """A cancel is for good, and nothing runs because of it."""

    def __post_init__(self) -> None:
        self.act(Targets([]), {})  # Checks a note or a budget before anything is asked.


class Reach(NamedTuple):
    """How many other tasks a cancel affects."""

    subtasks: int = 0
    """They are cancelled too."""
    dependants: int = 0
    """They fail, because they depend on a task that is cancelled."""

    @property
    def words(self) -> str:
        """To follow a phrase such as "Cancel 8 tasks"."""
        words = f" and {plural(self.subtasks, 'subtask')}" if self.subtasks else ""
        return words + (
            f", failing {plural(self.dependants, 'dependant')}" if self.dependants else ""
        )


@dataclass(frozen=True)
class Result:
    verb: str
    changed: list[str]
    refused: Refusals
    dry_run: bool = False
    what: str | None = None
    """Describes what changed, if that was a whole run."""
    kept: list[str] = field(default_factory=list)
    """Purged tasks that are still stored, for the rest of their runs or for other tasks."""
    reach: Reach = field(default_factory=Reach)

    @property
    def words(self) -> str:
        is_one = len(self.changed) == 1
        which = f"task {self.changed[0]}" if is_one else plural(len(self.changed), "task")
        which += ABANDON_REACH if self.verb == "abandon" and self.changed else self.reach.words
        done = f"Would {self.verb}" if self.dry_run else PAST[self.verb].capitalize()
        words = f"{done} {self.what or which}."
        if self.verb == "purge" and self.dry_run and self.changed:
            return f"{words} A task that its run or another task still needs would stay."
        if not self.kept:
            return words
        stay = f"Task {self.kept[0]} stays" if len(self.kept) == 1 else f"{len(self.kept):,} stay"
        return (
            f"{words} {stay} for now: a task goes only with its whole run, and once no other task "
            "needs it. It is erased then. `rtq purge --run ID` takes a whole run."
        )


def _ignore(count: int) -> None:
    pass


def _refuse_inside_task(verb: str) -> None:
    if "RTQ_TASK_ID" in os.environ:
        raise InvalidState(f"{verb} is for people and their tools; a task may not call it")


def _by_cause(
    chosen: Targets, act: Callable[[list[str], str | None], Op[Refusals]]
) -> Op[Refusals]:
    """Call `act` for the tasks of each cause, or once for all if no cause was named."""

    def in_turn(changes: list[Op[Refusals]]) -> Op[Refusals]:
        refusals: Refusals = {}
        for change in changes:
            refusals |= yield from change
        return refusals

    if not chosen.causes:
        return act(chosen.ids, None)
    by_cause = groupby(sorted(chosen.ids, key=chosen.causes.__getitem__), chosen.causes.get)
    return in_turn([act(list(ids), cause) for cause, ids in by_cause])


def retry(
    note: str | None = None,
    budget: object = None,
    from_step: str | int | None = None,
    *,
    max_followups: int | None = None,
    choice: Choice | None = None,
    with_cancelled: bool = False,
    held: bool = False,
) -> Change:
    """`with_cancelled` lets a filter take cancelled tasks too. `held` is for a filter that asks
    for tasks that are held for a fix."""

    def act(chosen: Targets, manner: Manner) -> Op[Refusals]:
        def for_cause(ids: list[str], cause: str | None) -> Op[Refusals]:
            reuse, as_new = choice == "reuse", choice == "as_new"
            return actions.retry(
                ids,
                note,
                budget,
                from_step,
                max_followups=max_followups,
                reuse=reuse,
                as_new=as_new,
                cause=cause,
                **manner,
            )

        return _by_cause(chosen, for_cause)

    _refuse_inside_task("retry")
    if choice or held:
        return Change("retry", [State.PENDING], act, choice=choice, from_step=from_step)
    return Change(
        "retry",
        [State.FAILED, State.CANCELLED] if with_cancelled else [State.FAILED],
        act,
        # A task that failed because of another comes back when that one is retried.
        suits=lambda info: not (info.reason == Reason.DEPENDENCY_FAILED and info.cause),
        from_step=from_step,
    )


def resolve(id: str, step: str | int, result: object, by: str) -> Op[Result]:
    _refuse_inside_task("resolve")
    refused = yield from actions.resolve(id, step, result, by=by)
    what = f"task {id}, which goes on from that result"
    return Result("retry", [] if refused else [id], refused, what=what)


def cancel(*, abandon: bool = False) -> Change:
    def act(chosen: Targets, manner: Manner) -> Op[Refusals]:
        return _by_cause(
            chosen,
            lambda ids, cause: actions.cancel(ids, cause, chosen.spares_undos, abandon, **manner),
        )

    return Change("cancel", UNFINISHED, act, children_first=True, abandon=abandon)


def purge(finished_by: datetime | None = None) -> Change:
    return Change(
        "purge",
        FINISHED,
        lambda chosen, manner: actions.purge(chosen.ids, **manner),
        suits=lambda info: (
            not (finished_by and info.finished_at and info.finished_at > finished_by)
        ),
    )


def approve(note: str | None = None, question: str | None = NO_QUESTION) -> Change:
    """By default it gives a plain approval. A `question` of None answers whichever is posed."""
    return _answer("approve", actions.approve, note, question)


def reject(note: str | None = None, question: str | None = NO_QUESTION) -> Change:
    """As `approve`. To reject a plain approval is to cancel."""
    return _answer("reject", actions.reject, note, question)


def _answer(
    verb: str, give: Callable[..., Op[Refusals]], note: str | None, question: str | None
) -> Change:
    def suits(info: TaskInfo) -> bool:
        is_asking = bool(waits.subjects(info, "approval", "question"))
        return is_asking and question in (None, waits.question_id(info))

    _refuse_inside_task(verb)
    return Change(
        verb,
        [State.PENDING],
        lambda chosen, manner: give(chosen.ids, note, chosen.questions or question, **manner),
        suits,
        children_first=verb == "reject",
    )


class _Above(NamedTuple):
    parents: Sequence[str] = ()
    spawner: str | None = None


def _in_order(change: Change, above: dict[str, _Above]) -> list[str]:
    """A spawner goes before its subtasks. Otherwise it could run, and see that they had changed."""
    sorter = graphlib.TopologicalSorter[str](dict.fromkeys(above, ()))
    for id, (parents, spawner) in above.items():
        sorter.add(id, *(parent for parent in parents if parent in above))
        if spawner and spawner in above:
            sorter.add(spawner, id) if change.children_first else sorter.add(id, spawner)
    try:
        ids = list(sorter.static_order())
    except graphlib.CycleError:  # A later task has reused the id of an erased parent.
        ids = list(above)
    return ids[::-1] if change.children_first else ids


def named(change: Change, ids: Iterable[str]) -> Op[Targets]:
    above = {units.name("an id", id): _Above() for id in ids}
    with suppress(Damaged):  # A read cannot set a damaged task aside, but the change will.
        for info in (yield from queries.tasks(list(above))):
            above[info.id] = _Above(info.parents, info.spawner)
    return Targets(_in_order(change, above))


def find(change: Change, selection: Selection, on_progress: OnProgress = _ignore) -> Op[Targets]:
    """The tasks of a selection that the change applies to."""
    found: list[tuple[datetime, str, _Above]] = []
    kinds, questions, causes, left_out = Counter[str](), dict[str, str](), dict[str, str](), 0
    if change.choice:
        selection = replace(selection, held=selection.held or True)
    search = Search(selection, within=change.states)
    while not search.done:
        page = yield from search.next_page()
        for info in filter(change.suits, (info for info, _ in page)):
            if change.choice and not (info.hold and info.hold.can_choose):
                left_out += 1
                continue
            found.append((info.enqueued_at, info.id, _Above(info.parents, info.spawner)))
            kind = f"{info.state} {info.name} in {info.queue}"
            if change.verb in ("approve", "reject"):
                questions[info.id], posed = waits.question_id(info), waits.question(info)
                kind += f", asking {waits.in_brief(posed, 200)}" if posed else ""
            elif info.hold:
                problem = one_line(info.hold.problem, 300)
                kind = f"held {info.name} in {info.queue}, cause {info.hold.cause}: {problem}"
            if selection.held and (wait := waits.wait_for_fix(info)):
                causes[info.id] = wait.subject or ""
            kinds[kind] += 1
        on_progress(len(page))
    found.sort(key=lambda each: each[0])
    ids = _in_order(change, {id: above for _, id, above in found})
    return Targets(ids, kinds, questions, causes, left_out, spares_undos=not selection.name)


def cancel_reach(
    ids: Sequence[str],
    since: int | None = None,
    leave_out: Callable[[list[str]], Op[set[str]]] | None = None,
) -> Op[Reach]:
    """What a cancel of these tasks would reach, at any depth, or has reached `since` a time.
    `leave_out` may name some tasks that are counted elsewhere, with all that they reach."""
    known = set(ids)

    def count(relation: str) -> Op[int]:
        before, level = len(known), list(known)
        while level:
            new = set((yield from actions.cancel_reach(relation, level, since))) - known
            if leave_out:
                new -= yield from leave_out(list(new))
            known.update(new)
            level = list(new)
        return len(known) - before

    return Reach((yield from count("subtasks")), (yield from count("children")))


def apply(
    change: Change,
    chosen: Targets,
    by: str,
    *,
    intent: Intent | None = None,
    dry_run: bool = False,
    on_progress: OnProgress = _ignore,
) -> Op[Result]:
    manner = Manner(by=by, intent=intent, dry_run=dry_run, on_progress=on_progress)
    if change.verb == "purge" and not dry_run:
        return (yield from _purge(chosen, manner))
    began = intent.seen_at if intent else (yield from fleet.now_ms())
    found = yield from change.act(chosen, manner)
    changed: dict[str, None] = {}
    for id in chosen.ids:
        why = found.get(id)
        # A dry run retries no parent, so ignore a refusal that the parent's retry would remove.
        if not why or (dry_run and isinstance(why, ParentFailed) and why.root_cause in changed):
            changed[id] = None
    refused = {id: why for id, why in found.items() if id not in changed}
    result = Result(change.verb, list(changed), refused, dry_run)
    if change.verb != "cancel":
        return result
    if change.abandon:
        return replace(result, verb="abandon")
    reach = yield from cancel_reach(result.changed, None if dry_run else began)
    return replace(result, reach=reach)


def _purge(chosen: Targets, manner: Manner) -> Op[Result]:
    """Only tasks that are gone afterwards count as changed."""
    # A task that vanishes during this purge counts as purged. Erasing another may have freed it.
    existed = set(chosen.ids)
    if not (chosen.kinds or manner["intent"]):  # A person typed the ids, and one may be wrong.
        with suppress(Damaged):
            existed = set((yield from tasks.stored(chosen.ids)))
    refused = {
        id: why
        for id, why in (yield from actions.purge(chosen.ids, **manner)).items()
        if not (id in existed and isinstance(why, TaskNotFound))
    }
    purged = [id for id in chosen.ids if id not in refused]
    kept = yield from tasks.stored(purged)
    if kept:  # Some may have stayed only for a task that waited for them, and that is now gone.
        yield from actions.purge_again(kept)
        kept = yield from tasks.stored(kept)
    is_kept = set(kept)
    return Result("purge", [id for id in purged if id not in is_kept], refused, kept=kept)


def apply_to_run(
    change: Change, id: str, by: str, *, intent: Intent | None = None, dry_run: bool = False
) -> Op[Result]:
    """Retry, cancel or purge a whole run. A retry's note, bounds and step do not apply."""
    try:
        run = yield from queries.run(id)
        if change.verb == "purge":
            return (yield from _purge_run(change, run, by, dry_run))
        yield from actions.act_on_run(change.verb, id, by=by, intent=intent, dry_run=dry_run)
    except (InvalidState, TaskNotFound) as error:
        return Result(change.verb, [], {id: error}, dry_run)
    what = f"run {id}, which {'has' if dry_run else 'had'} {tally(run.counts)}"
    return Result(change.verb, [id], {}, dry_run, what)


def _purge_run(change: Change, run: RunInfo, by: str, dry_run: bool) -> Op[Result]:
    if run.state == "running":
        cancel = command("cancel", None, "--run", run.id)
        raise InvalidState(f"run {run.id} is running; cancel it first, with `{cancel}`")
    ids = [each.id for each in reversed((yield from queries.members(run.id)))]
    return (yield from apply(change, Targets(ids), by, dry_run=dry_run))
