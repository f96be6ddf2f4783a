"""A handle on one sequence."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator

from rtq._api.actor import actor
from rtq._api.client import Client
from rtq._api.current import refuse_to_block_the_loop
from rtq._connections.ops import Op
from rtq._models.sequences import SequenceEntry, SequenceInfo
from rtq._store import sequences
from rtq._store.sequence_streams import SequenceFollower


class Sequence:
    """The tasks that share the option `sequence`, and the state that they save.

    A sequence needs no creating. One that has no state and no task is simply empty.
    """

    def __init__(self, client: Client, key: str) -> None:
        self._client = client
        self._key = sequences.check_key("sequence", key)

    @property
    def key(self) -> str:
        return self._key

    def __repr__(self) -> str:
        return f"<Sequence {self._key}>"

    def info(self) -> SequenceInfo:
        """The sequence as it is now. This costs the same however many tasks it has had."""
        return self._client.link.run(sequences.info(self._key))

    async def ainfo(self) -> SequenceInfo:
        return await self._client.link.arun(sequences.info(self._key))

    def stream(self, after: str | None = None, *, follow: bool = True) -> Iterator[SequenceEntry]:
        """What its tasks emit, print and ask, turn by turn, from the start or `after` a cursor.

        A sequence can always get another task, so the stream never ends. With `follow=False`, and
        in a sandbox, it ends after the last entry that is stored.
        """
        refuse_to_block_the_loop("stream", "use astream()")
        follower = SequenceFollower(self._key, after)

        def entries() -> Iterator[SequenceEntry]:
            while found := self._client.link.run(self._next(follower, follow)):
                yield from found

        return entries()

    async def astream(
        self, after: str | None = None, *, follow: bool = True
    ) -> AsyncIterator[SequenceEntry]:
        follower = SequenceFollower(self._key, after)
        while found := await self._client.link.arun(self._next(follower, follow)):
            for entry in found:
                yield entry

    def cancel(self) -> bool:
        """Cancel all its unfinished tasks, and keep its state. Returns False if it had none."""
        return self._client.link.run(sequences.cancel(self._key, actor()))

    async def acancel(self) -> bool:
        return await self._client.link.arun(sequences.cancel(self._key, actor()))

    def delete(self) -> bool:
        """Cancel its unfinished tasks, and forget its state, what it missed and its stream.

        The tasks themselves stay for their retention. Returns False if it was empty already.
        """
        return self._client.link.run(sequences.delete(self._key, actor()))

    async def adelete(self) -> bool:
        return await self._client.link.arun(sequences.delete(self._key, actor()))

    def _next(self, follower: SequenceFollower, follow: bool) -> Op[list[SequenceEntry]]:
        can_wait = follow and self._client.link.has_other_clients
        return follower.next_entries() if can_wait else follower.read()
