"""Storing an attempt's large values before the writes that refer to them are sent."""

from __future__ import annotations

import hashlib
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from rtq._attempts import reads, writes
from rtq._attempts.endings import AttemptEnded
from rtq._attempts.messages import Channel, Message
from rtq._codec.errors import BlobsUnavailable
from rtq._codec.vault import Vault, folder_of
from rtq._connections.ops import split_row
from rtq._core import background
from rtq._core.background import Pending
from rtq._wording.logs import log

T = TypeVar("T")

_NOT_VALUES = (writes.AppendOutput, writes.SaveEffects)
# Nothing waits for an emit, so past this many queued bytes the next one must wait for room.
_MAX_QUEUED_BYTES = 64 * 1024 * 1024
_JOB_BYTES = 1024  # About what a queued write takes beside its value.
_ROOM_POLL_SECONDS = 0.01
_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.25, 5.0


class Uploads:
    """One attempt's way to its channel. A write with a large value goes to a thread, which stores
    the value first. Later writes queue behind it, so that Redis gets them in order.

    Small values are left as they are. The worker encrypts those, once it has merged what it can.
    """

    def __init__(
        self, channel: Channel, job_id: int, vault: Vault, tenant: str | None, checkpoint: bytes
    ) -> None:
        """`checkpoint` is the one that the attempt began with."""
        self.is_closed = False
        """The attempt is over, so nothing more is to be stored."""
        self._channel, self._job_id, self._vault, self._tenant = channel, job_id, vault, tenant
        self._first_checkpoint = checkpoint
        self._checkpoint_digest: bytes | None = None
        self._queue: deque[tuple[Callable[[], object], int]] = deque()
        """Each job, and how many emitted bytes it holds."""
        self._queued_bytes = 0
        self._lock = threading.RLock()  # A finalizer may print while this is held.

    @property
    def is_busy(self) -> bool:
        return bool(self._queue)

    def ask(self, message: Message) -> Future[Any]:
        if not isinstance(message, writes.Write):
            return self._channel.ask(self._job_id, message)
        if not (self._queue or self._large_fields(message)):
            return self._channel.ask(self._job_id, self._unless_unchanged(message))
        answer = Pending[Any]()
        self._add(partial(self._send, message, answer))
        return answer

    def tell(self, message: Message) -> None:
        if not (isinstance(message, writes.Write) and (self._queue or self._large_fields(message))):
            self._channel.tell(self._job_id, message)
            return
        # Only an emit waits. The thread's own log is printed output, which would wait for itself.
        size = len(message.encoded) + _JOB_BYTES if isinstance(message, writes.Emit) else 0
        while size and self._queued_bytes > _MAX_QUEUED_BYTES and not self.is_closed:
            time.sleep(_ROOM_POLL_SECONDS)
        self._add(partial(self._send, message, None), size)

    def after_writes(self, function: Callable[[], T]) -> Future[T]:
        """Call a function on the thread, once every write so far has been sent."""
        result = Pending[T]()
        self._add(partial(result.settle, function))
        return result

    def store(self, packed: bytes, tenant: str | None = None) -> bytes:
        """Blocks. A value that only the blob store can hold waits for it until the attempt ends."""
        if not self._vault.is_large(packed):
            return packed
        pause = _PAUSE_SECONDS
        while not self.is_closed and (root := self._namespace_folder()) is not None:
            try:
                return self._vault.store(packed, folder_of(root, tenant or self._tenant))
            except BlobsUnavailable as error:
                if pause == _PAUSE_SECONDS:
                    log.warning("a value that is too large for Redis waits, since %s", error)
            time.sleep(pause)
            pause = min(2 * pause, _MAX_PAUSE_SECONDS)
        raise AttemptEnded

    def _namespace_folder(self) -> str | None:
        if not self._vault.blobs:
            return ""
        folder: str | None = self._channel.ask(self._job_id, reads.ReadBlobFolder()).result()
        return folder

    def _large_fields(self, write: writes.Write) -> list[str]:
        if isinstance(write, _NOT_VALUES):
            return []
        fields = vars(write).items()
        return [name for name, it in fields if type(it) is bytes and self._vault.is_large(it)]

    def _unless_unchanged(self, write: writes.Write) -> writes.Write:
        """Redis cannot compare checkpoints that are encrypted or in blobs, so that is done here."""
        if not (
            isinstance(write, writes.SaveCheckpoint) and (self._vault.keys or self._vault.blobs)
        ):
            return write
        before = self._checkpoint_digest or hashlib.sha256(self._first_checkpoint).digest()
        self._checkpoint_digest = hashlib.sha256(write.value).digest()
        return writes.KeepCheckpoint() if self._checkpoint_digest == before else write

    def _send(self, write: writes.Write, answer: Pending[Any] | None) -> None:
        try:
            write = self._unless_unchanged(write)
            tenant = _tenant_of(write) if isinstance(write, writes.Spawn) else None
            large = self._large_fields(write)
            changes = {name: self.store(getattr(write, name), tenant) for name in large}
            write = replace(write, **changes)
            if answer:
                sent = self._channel.ask(self._job_id, write)
                sent.add_done_callback(lambda done: answer.settle(done.result))
            else:
                self._channel.tell(self._job_id, write)
        except AttemptEnded:
            if answer:
                answer.set_result(None)
        except Exception as error:
            if answer:
                answer.set_exception(error)
            else:
                log.exception("an emitted value could not be stored")

    def _add(self, job: Callable[[], object], size: int = 0) -> None:
        with self._lock:
            self._queued_bytes += size
            self._queue.append((job, size))
            if len(self._queue) == 1:
                background.start(self._work)

    def _work(self) -> None:
        """A job leaves the queue only when it is done, so that no later write can pass it."""
        while True:
            self._queue[0][0]()
            with self._lock:
                self._queued_bytes -= self._queue.popleft()[1]
                if not self._queue:
                    return


def _tenant_of(spawn: writes.Spawn) -> str | None:
    return split_row(spawn.options.encode())[0].get("tenant") if spawn.options else None
