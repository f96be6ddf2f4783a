"""The routes of sequences. To add a task to one, create a task with the option `sequence`."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from functools import partial

from fastapi import APIRouter, Request, Response

from rtq._models.sequences import SequenceEntry, SequenceInfo
from rtq._operator.changing.single_task import naming
from rtq._operator.tasks import sequences
from rtq._operator.tasks.feeds import SequenceFeed
from rtq.http._caller import Anyone, KeyHolder
from rtq.http._events import EventStream
from rtq.http._json import reply
from rtq.http._routes.shared import After, Done, LastEventId, SequenceKey, stream_of

router = APIRouter(prefix="/sequences", tags=["sequences"])


@dataclass(frozen=True)
class SequenceStatus:
    """All that a token shows of a sequence. Its saved state is the app's own."""

    key: str
    current: str | None
    waiting: list[str]
    waiting_count: int


@router.get("/{key}", response_model=SequenceInfo | SequenceStatus)
async def get_sequence(caller: Anyone, key: SequenceKey) -> Response:
    """The task that has the turn, and those that wait behind it."""
    await caller.admit("read", "sequence", key)
    if not caller.permit:
        return await asyncio.to_thread(reply, await caller.run(sequences.info(key)))
    info = await caller.run(sequences.info(key, blob_bytes=0))
    await caller.admit("read", "sequence", key)
    return reply(SequenceStatus(key, info.current, info.waiting, info.waiting_count))


@router.get("/{key}/stream", **stream_of(SequenceEntry))
async def stream_sequence(
    caller: Anyone,
    request: Request,
    key: SequenceKey,
    after: After = None,
    last_id: LastEventId = None,
) -> Response:
    """Follow the streams of a sequence's tasks, turn by turn. It never ends."""
    with naming("Last-Event-ID" if last_id else "after"):
        feed = SequenceFeed(key, last_id or after)
    admit = partial(caller.admit, "read", "sequence", key)
    return await EventStream(caller, feed, admit).opened(request)


@router.post("/{key}/cancel", response_model=Done)
async def cancel_sequence(caller: Anyone, key: SequenceKey) -> Response:
    """Cancel all of a sequence's unfinished tasks, and keep its state."""
    await caller.admit("cancel", "sequence", key)
    stamp = caller.permit.stamp if caller.permit else None
    cancelled = await caller.run(sequences.cancel(key, caller.by, stamp=stamp))
    return reply({"changed": cancelled.changed})


@router.delete("/{key}", response_model=Done)
async def delete_sequence(caller: KeyHolder, key: SequenceKey) -> Response:
    """Cancel a sequence's unfinished tasks, and forget its state, its stream and its tokens."""
    return reply({"changed": (await caller.run(sequences.delete(key, caller.by))).changed})
