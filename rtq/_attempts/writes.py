"""What an attempt writes. lua/transitions/update.lua has a function for each kind."""

from __future__ import annotations

from collections.abc import Sequence

from rtq._attempts.messages import Message


class Write(Message):
    def awaits_replica(self) -> bool:
        """Is it answered only once a replica has it, as an enqueue is?"""
        return False

    def size(self) -> int:
        """Roughly how many bytes it sends."""
        size = 0
        for value in vars(self).values():
            if isinstance(value, (str, bytes, bytearray)):
                size += len(value)
            elif isinstance(value, (list, tuple)):
                size += sum(map(len, value))
        return size


# The handler does not wait for these, and a worker may merge several of one kind.


class SetProgress(Write, kind="progress"):
    message: str


class AppendOutput(Write, kind="output"):
    """What a command's program has printed."""

    newest: bytes | bytearray
    total_bytes: int
    """How much the attempt has printed so far. `newest` is the end of that."""
    clear_bytes: int | None = None
    """Once `newest` is encrypted: its length in the clear."""


class AppendPrint(AppendOutput, kind="print"):
    """What a handler has printed or logged. It does not reset the `stall_timeout`."""


class Emit(Write, kind="emit"):
    encoded: bytes | bytearray
    """The last `count` values that the attempt has emitted, one after another."""
    count: int = 1
    total: int = 0
    """How many it has emitted so far. The worker counts them."""


# The handler waits for the replies to the rest.


class SaveCheckpoint(Write, kind="checkpoint"):
    value: bytes


class KeepCheckpoint(Write, kind="same_checkpoint"):
    """Sent in place of an unchanged checkpoint, which must not count as progress."""


class Spend(Write, kind="spend"):
    amount: str
    """A decimal number."""
    within: str = ""
    """The row keys of the steps that the caller is inside, outermost first."""


class ReportCost(Write, kind="cost"):
    """What a step's running try has cost so far."""

    key: str
    amount: str


class ReportHealthy(Write, kind="healthy"):
    resource: str


class ReportOutage(Write, kind="outage"):
    resource: str
    retry_after_ms: int | None
    is_news: bool
    """False in a replay, since the breaker has counted this outage before."""


class CorrectUsage(Write, kind="used"):
    resource: str
    amount: int
    within: str = ""
    """As for `Spend`."""


class SaveEffects(Write, kind="effects"):
    effects: bytes
    """What a replay needs in order not to repeat the attempt's sends, spends and prints."""


class BeginOpenText(Write, kind="begin_text"):
    """A step is about to emit. rtq/_replay/step_text.py explains this and the next three."""


class CopyText(Write, kind="copy_text"):
    """Emitted values that lie among open text, and must outlast it."""

    encoded: bytes
    count: int


class VoidOpenText(Write, kind="void_text"):
    """Nothing that has been streamed since `BeginOpenText` counts."""


class EndOpenText(Write, kind="end_text"):
    """No text is open any more."""


class ForgetCalls(Write, kind="forget"):
    keys: Sequence[str]
    runs_again: str = ""
    """Tells the next attempt which calls have been made before."""


class PollWaits(Write, kind="due"):
    """Ask which of the attempt's waits can end."""

    is_resting: bool
    """The handler is only waiting. Otherwise a step is running, which may yet stall."""


class CallWrite(Write):
    """A write to the row of one durable call: a step, a spawn or a wait."""

    key: str
    fields: str
    """The row's fields, as lines of "name value"."""


class RequireRoom(CallWrite, kind="require_room"):
    """Check that a step's result could be stored, before its function runs."""


class StartTry(CallWrite, kind="start_try"):
    """Ask whether a step's function may be called now, and take what it holds while it runs."""

    terms: str
    """Lines for the rules in lua/transitions/step_tries.lua."""

    def awaits_replica(self) -> bool:
        """If a failover lost the start of a step with `once`, the step would start again."""
        return "once 1" in self.terms.splitlines()


class EndTry(CallWrite, kind="end_try"):
    """End a try that leaves its step with no result, as when another try will follow."""

    value: bytes
    """Its error, if it has one."""
    ending: str
    """Lines for the rules in lua/transitions/step_tries.lua."""


class StoreResult(CallWrite, kind="step"):
    """End any call, with its result or its failure."""

    value: bytes
    ending: str | None = None
    """If this also ends a try that Redis knows of: as for `EndTry`."""
    undo: str | None = None
    """If the step has an undo: its lane, and then the lines of its options."""
    payload: bytes | None = None
    """That undo's arguments."""


class CancelCall(CallWrite, kind="cancel"):
    value: bytes
    """The failure to store, unless the call has a result."""


class AmendCall(CallWrite, kind="amend"):
    """Set fields of a stored row. An empty value removes its field."""


class Spawn(CallWrite, kind="spawn"):
    """The further fields are the subtask's, as rtq/_store/enqueue.py encodes a call."""

    id: str
    lane: str
    payload: bytes
    options: str
    after: str


class WaitForTime(CallWrite, kind="sleep"):
    pass


class WaitForAnswer(CallWrite, kind="ask"):
    pass


class WaitForSignal(CallWrite, kind="receive"):
    names: Sequence[str]


class WaitForTasks(CallWrite, kind="wait_for"):
    """A wait for many tasks takes several of these."""

    ids: Sequence[str]
    spare: int
    """How many of all the wait's tasks need not end."""
