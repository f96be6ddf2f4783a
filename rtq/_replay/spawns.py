"""`ctx.spawn`. Like a step, it finds its stored call at once, and returns a flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rtq._attempts import reads, writes
from rtq._calls.calls import Call, Template, require_call
from rtq._calls.published import Published
from rtq._codec import values
from rtq._core.errors import InvalidState
from rtq._replay.activity import Flow, Pause
from rtq._replay.digests import digest
from rtq._replay.entries import Entry
from rtq._replay.idempotency import spawned_as, with_field
from rtq._replay.journal import Journal
from rtq._replay.naming import argument_of, check_key
from rtq._replay.safe_points import FULL_REDIS, FULL_REDIS_PAUSES
from rtq._store import enqueue
from rtq._store.step_rows import StepRow


def spawn(
    journal: Journal, call: Call[Any], key: object, function: Callable[..., Any] | None
) -> Flow[str]:
    """The flow returns the subtask's id. `function` is the handler's, if it is known here."""
    name = require_call("spawn", call)._template.name
    args, kwargs = values.arguments_for_digest(call._payload)
    names = sorted(kwargs)
    given = [*args, *([each, kwargs[each]] for each in names)]
    entry = journal.find(
        *("spawn", name, check_key(key)),
        lambda: tuple(digest(each)[:16] for each in given),
        lambda outer: digest("spawn", outer, name, (args, kwargs)),
    )

    def name_argument(position: int) -> str:
        if len(call._payload) > values.MAX_BYTES:
            return "payload"
        if len(args) <= position < len(given):
            return f"argument `{names[position - len(args)]}`"
        return argument_of(function, position)

    def make() -> Flow[StepRow]:
        with journal.facts.sending(call) as final:
            return (yield from _start(journal, entry, final))

    def flow() -> Flow[str]:
        id = (yield from journal.perform(entry, make)).fields["task"]
        journal.stored_ids[call.id] = id
        return id

    entry.name_argument = name_argument
    return flow()


def with_stored_parents(stored_ids: dict[str, str], call: Call[Any]) -> Call[Any]:
    """`after` may name a call that an earlier attempt spawned or enqueued, under another id."""
    template = call._template
    if stored_ids.keys().isdisjoint(template.after):
        return call
    after = dict.fromkeys(stored_ids.get(id, id) for id in template.after)
    return Call(template.using({"after": list(after)}), call._payload, call.id)


def published_for(journal: Journal, template: Template) -> Flow[Published]:
    """What workers have published of the handlers that the template knows only by name."""
    read = journal.writer.read
    handlers = Published((yield from read(reads.ReadHandlers(template.unknown_handlers))))
    if handlers.has_all_for(template):
        return handlers
    return Published((yield from read(reads.ReadHandlers())))


def _start(journal: Journal, entry: Entry, call: Call[Any]) -> Flow[StepRow]:
    call = with_stored_parents(journal.stored_ids, call)
    call = with_field(call, "made_as", spawned_as(entry, journal.task, call))
    if call._template.unknown_handlers:
        handlers = yield from published_for(journal, call._template)
        call = journal.facts.vault.within_limit(handlers.complete, call)
    if call._template.after:
        for id in (yield from journal.writer.read(reads.FindMissing(call._template.after))):
            raise enqueue.unknown_parent(id)
    pauses = iter(FULL_REDIS_PAUSES)
    # If a task with this id is still being erased, each try erases some more of it.
    while True:
        journal.activity.require_open()
        subtask: Sequence[Any] = enqueue.encode(call)
        write = writes.Spawn(entry.row_key, entry.lines(journal.build), *subtask)
        reply = yield from journal.writer.write(write)
        if "deadlock" in reply:
            raise InvalidState(
                f"after names task {reply['deadlock'].decode()}, which is a spawner of this "
                "subtask and may wait for it; use ctx.then for what is to follow a task"
            )
        if "row" in reply:
            return StepRow.of(reply["row"])
        if "redis_full" in reply:
            if (seconds := next(pauses, None)) is None:
                journal.safe_points.end_with(FULL_REDIS)
                yield from journal.safe_points.halt(entry)
            yield Pause(seconds)
