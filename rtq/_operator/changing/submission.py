"""Submitting one call, or the tasks of a plan."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from rtq._calls.calls import Call, Template
from rtq._calls.options import Checked
from rtq._calls.published import Published
from rtq._codec import values
from rtq._connections.ops import Op
from rtq._core.errors import TaskNotFound, Unavailable
from rtq._models.tasks import RunInfo
from rtq._operator.changing import existing
from rtq._operator.secrets import Masker, parameters_of
from rtq._operator.tasks import queries
from rtq._store import enqueue
from rtq._store.requests import signature
from rtq._wording.words import call_text

if TYPE_CHECKING:
    from rtq._plans.plan import Plan

published = enqueue.published


class Vertex(NamedTuple):
    """A task that is about to be submitted, as a node of its plan's graph."""

    label: str
    call: Call[Any]
    after: list[str]


@dataclass(frozen=True)
class Submission:
    """Tasks that have passed every check."""

    ordered: list[Vertex]
    """Parents first."""
    calls: list[Call[Any]]
    """In the order in which they were written."""
    plan: Plan | None = None

    @classmethod
    def of_call(cls, call: Call[Any]) -> Submission:
        return cls([Vertex(call.id, call, call._template.after)], [call])

    def with_calls(self, calls: list[Call[Any]]) -> Submission:
        """The same tasks, as hooks have changed them."""
        new = dict(zip(self.calls, calls, strict=True))
        ordered = [each._replace(call=new[each.call]) for each in self.ordered]
        return Submission(ordered, calls, self.plan)

    def warnings(self) -> Iterator[str]:
        """A resource's name may hold a comma or an equals sign, but that is most likely a slip."""
        yield from self.plan.warnings() if self.plan else ()
        needs = {name for call in self.calls for name in call._template.options.get("needs", ())}
        for name in sorted(name for name in needs if re.search(r"=\d+$", name)):
            yield f"needs takes {name!r} as a name; for a weight, use --weight or a plan"
        for name in sorted(name for name in needs if "," in name):
            yield f"needs takes {name!r} as one resource; repeat --needs, or write a list in a plan"


class Receipt(NamedTuple):
    ids: list[str]
    """In the order in which the tasks were written."""
    labels: dict[str, str]
    """What the submitter called each id."""
    remarks: list[str]
    """What was stored already, and so did not change."""
    run: RunInfo | None
    """The run that a plan made."""


def call_by_name(handlers: Published, name: str, payload: bytes, options: Checked) -> Call[Any]:
    """Checked against what workers have published, whose options it takes."""
    return handlers.complete(Call(Template(name, options, by_name=True), payload))


def call_texts(vertices: Sequence[Vertex]) -> Op[list[str]]:
    """What each would run, with secrets masked."""
    handlers, texts = (yield from parameters_of(each.call.name for each in vertices)), []
    for call in (each.call for each in vertices):
        arguments = values.decode_arguments(call._payload)
        args, kwargs = Masker().call(handlers.parameters(call.name), *arguments)
        texts.append(call_text(call.name, args, kwargs))
    return texts


def rehearse(work: Submission) -> Op[list[str]]:
    """The remarks that a submit would make. This writes nothing."""
    try:
        stored = yield from existing.find([each.call for each in work.ordered])
    except Unavailable:
        return ["Redis is out of reach, so some of these may be stored already."]
    return existing.describe(stored, dry_run=True)


def signed(call: Call[Any], by: str) -> Call[Any]:
    return Call(call._template.replacing({"submitted_by": signature(by)}), call._payload, call.id)


def submit(work: Submission, by: str) -> Op[Receipt]:
    calls = [each.call for each in work.ordered]
    stored = yield from existing.find(calls)
    ids = yield from enqueue.enqueue([signed(call, by) for call in calls])
    id_of = dict(zip(calls, ids, strict=True))
    holders_of_keys: existing.Existing = {id: [] for call, id in id_of.items() if id != call.id}
    remarks = existing.describe(holders_of_keys | stored, dry_run=False)
    run = None
    if work.plan:
        with suppress(TaskNotFound):  # Every task was stored already, as part of something else.
            run = yield from queries.run(work.plan.run_id)
            remarks += yield from _remarks_on_run(work.plan, run, id_of.values())
    labels = {id_of[each.call]: each.label for each in work.ordered}
    return Receipt([id_of[call] for call in work.calls], labels, remarks, run)


def _remarks_on_run(plan: Plan, run: RunInfo, ids: Collection[str]) -> Op[list[str]]:
    remarks = []
    if run.budget != (None if plan.budget is None else float(plan.budget)):
        kept = "no budget" if run.budget is None else f"its budget of {run.budget:.15g}"
        remarks.append(f"The run existed already, and still has {kept}.")
    if run.id not in ids and (yield from queries.find(run.id)):
        remarks.append(f"Warning: a task has the id {run.id} too, so --run may take in both.")
    return remarks
