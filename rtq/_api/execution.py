"""The state of one attempt while its handler runs. `Context` is what the handler sees of it."""

from __future__ import annotations

import asyncio
import json
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any, TypeVar

from rtq._api.job import Host, Job
from rtq._attempts import reads, writes
from rtq._attempts.endings import AttemptEnded
from rtq._attempts.messages import Message
from rtq._calls.calls import Call
from rtq._codec.vault import Vault
from rtq._connections.ops import handler_of, pairs, text
from rtq._core.errors import InvalidState
from rtq._replay import branches, idempotency
from rtq._replay.activity import Flow
from rtq._replay.effects import Effects
from rtq._replay.entries import Record
from rtq._replay.journal import AttemptFacts, Journal
from rtq._replay.uploads import Uploads

R = TypeVar("R")

_lock = threading.Lock()


class Execution:
    saved_state: bytes | None = None
    """What the handler has saved for its sequence."""

    uploads: Uploads | None = None
    """Made at the first message, since most attempts send none."""
    loaded_payload: bytes | None = None
    """Set if the job's payload was encrypted, compressed or in a blob."""

    def __init__(
        self, host: Host, job: Job, older_threads: list[threading.Thread] | None = None
    ) -> None:
        """`older_threads` is given if the attempt has the process to itself."""
        self.host, self.job = host, job
        self.details = job.details or {}
        self.tenant = self.details.get("tenant")
        self.run_id = self.details.get("run", job.id)
        self.origin = branches.Origin(older_threads)
        self.journal: Journal | None = None
        """Made at the first durable call, since most handlers make none."""
        self.records: Sequence[Record] = ()
        self.binding: list[BaseException] = []
        """Each `Fatal` and `Defer` that the attempt has made. They end it even if caught."""
        self.followups: list[Call[Any]] = []
        self.stored_ids: dict[str, str] = {}
        """See `Journal.stored_ids`."""
        self.printed_bytes = 0
        self.is_over = False
        self.pid = os.getpid()
        self._task = job.context["task"] if job.context else {}
        self._began_at = time.monotonic()

    @property
    def handler(self) -> str:
        return handler_of(self.job.lane)

    @cached_property
    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = json.loads(self.details.get("headers", "{}"))
        return headers

    @property
    def is_open(self) -> bool:
        """False once the attempt has ended, and in a child that the handler has forked."""
        return not self.is_over and os.getpid() == self.pid

    @property
    def is_suspended(self) -> bool:
        return self.journal is not None and self.journal.activity.is_suspended

    def require_own_process(self) -> None:
        if os.getpid() != self.pid:
            raise InvalidState(
                "a forked child cannot act for the attempt; return the value to the handler"
            )

    def outcome_of(self, error: BaseException) -> str:
        """How an exception would end the attempt. Only "error" should be reported as an error."""
        if self.journal and self.is_suspended:
            ending = self.journal.safe_points.ending
            return ending.outcome if ending else "suspended"
        task = branches.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            return "interrupted"
        return self.host.classify(error, self.job.lane).outcome

    @contextmanager
    def sending(self, call: Call[R]) -> Iterator[Call[R]]:
        with self.host.app.registry.hooks.sending([call], self.headers) as (final,):
            yield final

    # Durable calls: steps, spawns and waits

    def open_journal(self) -> Journal:
        self.require_own_process()
        if self.is_over:
            raise AttemptEnded
        if self.journal is None:
            with _lock:  # Two threads may make their first calls at once.
                self.journal = self.journal or self._new_journal()
        return self.journal

    def _new_journal(self) -> Journal:
        host, job = self.host, self.job
        facts = AttemptFacts(
            id=job.id,
            namespace=host.app.namespace,
            ask=self.open_uploads().ask,
            tell=self.open_uploads().tell,
            vault=host.app.vault,
            attempt=job.attempt,
            handler=self.handler,
            build=host.build,
            in_sandbox=host.in_sandbox,
            began_at=self._began_at,
            classify=lambda error: host.classify(error, job.lane),
            lane=job.lane,
            classify_in=host.classify,
            around_step=host.app.registry.hooks.running_step,
            sending=self.sending,
        )
        return host.journal(
            facts,
            self.origin.tree,
            self.effects,
            self.stored_ids,
            self.binding,
            self._task_record,
            self.records,
        )

    def load_records(self) -> Flow[None]:
        """Read the calls that earlier attempts have stored."""
        first = self._task["steps"]
        keys = self.host.app.vault.keys
        self.records = yield from self.host.journals.load(self._task_record, first, self.ask, keys)

    @cached_property
    def _task_record(self) -> dict[str, str]:
        """The task's record as the attempt began, if the task has stored calls."""
        if "steps" not in self._task:
            return {}
        return self.record | {"step_room": text(self._task["step_room"])}

    # Idempotency keys

    def idempotency_key(self) -> str:
        step = self.journal and self.journal.running.get(branches.enclosing_step.get() or "")
        if not step:
            raise InvalidState(
                "idempotency_key belongs to a step, so read it inside the step's function; "
                "for the task as a whole, use ctx.id"
            )
        return idempotency.key_of(step, self.host.app.namespace, self.require_record())

    def require_record(self) -> dict[str, str]:
        if not self.record:
            raise AttemptEnded
        return self.record

    @cached_property
    def record(self) -> dict[str, str]:
        """The task's record. A first attempt is not given that, so it is read on demand. It is
        empty if the attempt has ended by then."""
        rows = [self._task] if self._task else self.ask(reads.ReadTasks([self.job.id])).result()
        record = pairs(rows[0]["record"]) if rows and rows[0] else {}
        return {name: text(value) for name, value in record.items()}

    @property
    def has_record(self) -> bool:
        return bool(self._task) or "record" in vars(self)

    @cached_property
    def unstored_calls(self) -> idempotency.UnstoredCalls:
        record = self.record if self._task else {}  # A first attempt has no history to read.
        made = idempotency.UnstoredCalls(record, self._task.get("checkpoint", b""))
        first: idempotency.UnstoredCalls = vars(self).setdefault("unstored_calls", made)
        return first  # Two threads may get here at once, and must share one count.

    def add_followup(self, call: Call[Any]) -> None:
        made_as = self.unstored_calls.followed_up_as(call)
        self.followups.append(idempotency.with_field(call, "made_as", made_as))

    def enqueued_as(self, call: Call[Any], namespace: str) -> str | None:
        """Count an enqueue, and name it. None if another attempt could not give it that name."""
        step = self.journal.step_around_caller() if self.journal else None
        if not self.is_open or self.host.is_checking or (self.is_in_step() and not step):
            return None
        return self.unstored_calls.enqueued_as(call, namespace, step)

    # What a replay must not repeat

    @cached_property
    def effects(self) -> Effects:
        effects = Effects(self._task.get("effects"), int(self._task_record.get("rewound_after", 0)))
        if "sequence" in self.details:
            counts = (int(each.row.fields.get("emits", 0)) for each in self.records if each.row)
            effects.emits_before_steps = max(counts, default=0)
        return effects

    def is_in_step(self) -> bool:
        # A thread that a step has started does not inherit its context variables.
        may_be_its_thread = self.journal and self.journal.running and not branches.origin.get()
        return bool(branches.enclosing_step.get() or may_be_its_thread)

    def enclosing_steps(self) -> list[str]:
        """The row keys of the running steps that the caller is inside, outermost first."""
        entry = self.journal and self.journal.step_around_caller()
        return [*entry.outer_keys(), entry.row_key] if entry else []

    def is_new(self, kind: str, value: bytes) -> bool:
        """False for a spend, an emit or a print that an earlier attempt made before a wait."""
        if self.host.is_checking:
            return False
        if self.is_in_step() or self.is_suspended:
            return True
        return self.effects.is_new(kind, value, in_branch=not self.origin.is_here())

    def emit(self, encoded: bytes) -> None:
        self.require_own_process()
        if not self.is_new("emit", encoded):
            return
        if self.journal:
            self.journal.text.emit(encoded, self._emitting_steps())
        else:
            self.tell(writes.Emit(encoded))

    def keep_text(self) -> None:
        """The caller is about to store a checkpoint, from which its step would go on."""
        if self.journal:
            self.journal.text.keep(next(iter(self._emitting_steps()), None))

    def _emitting_steps(self) -> list[str]:
        """Like `enclosing_steps`. A thread whose step is unknown counts as the newest step's."""
        if (known := self.enclosing_steps()) or not (self.journal and self.is_in_step()):
            return known
        newest = [*self.journal.running.values()][-1:]
        return [key for step in newest for key in (*step.outer_keys(), step.row_key)]

    # Messages to the worker

    def open_uploads(self) -> Uploads:
        if self.uploads is None:
            host, checkpoint = self.host, self._task.get("checkpoint", b"")
            vault = Vault() if host.is_checking else host.app.vault  # A check writes no blob.
            made = Uploads(host.channel, self.job.job_id, vault, self.tenant, checkpoint)
            vars(self).setdefault("uploads", made)  # Two threads may get here at once.
        assert self.uploads
        return self.uploads

    def ask(self, message: Message) -> Future[Any]:
        self.require_own_process()
        return self.open_uploads().ask(message)

    def tell(self, message: Message) -> None:
        self.require_own_process()
        self.open_uploads().tell(message)

    def read(self, message: Message) -> Any:
        if (value := self.ask(message).result()) is None:
            raise AttemptEnded
        return value

    def write(self, message: Message) -> None:
        self._require_claim(self.ask(message).result())

    async def awrite(self, message: Message) -> None:
        with self.in_flight():
            self._require_claim(await asyncio.wrap_future(self.ask(message)))

    def in_flight(self) -> AbstractContextManager[None]:
        """The attempt cannot suspend inside this block."""
        return self.journal.activity.in_flight() if self.journal else nullcontext()

    def _require_claim(self, reply: dict[str, Any] | None) -> None:
        if reply is None:
            raise AttemptEnded
        if "over" in reply:
            if self.journal:
                self.journal.safe_points.revoke()
            # The task has ended. A step in flight may still finish, unless it has passed a budget.
            if "passed" in reply or not self.is_in_step():
                raise AttemptEnded
        if "overspent" in reply:
            self.open_journal().overspending.note(text(reply["overspent"]), self.enclosing_steps())
