"""What a running attempt sends: the writes in writes.py, and the reads in reads.py.

A message is one object from the handler to the store:

    rtq/_api, rtq/_replay    make it, and give it to a `Channel`
    rtq/_runner/pipe.py      sends it to the worker, as its kind and its fields
    rtq/_worker/updates.py   puts a write in a batch with those of other attempts
    rtq/_store/work.py       passes the fields, by name, to lua/transitions/update.lua

A read goes from the worker to rtq/_store/attempt_context.py instead.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias, dataclass_transform

_CLASSES: dict[str, type[Message]] = {}


@dataclass_transform()
class Message:
    """Each subclass is a dataclass. One that can be sent gives its `kind`, which is unique."""

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        dataclass(cls, eq=False)
        if kind:
            assert kind not in _CLASSES, kind
            cls.kind, _CLASSES[kind] = kind, cls

    def to_plain(self) -> tuple[str, dict[str, Any]]:
        return self.kind, vars(self)

    @staticmethod
    def from_plain(kind: str, fields: dict[str, Any]) -> Message:
        return _CLASSES[kind](**fields)


class Channel(Protocol):
    """Carries the messages of a runner's attempts. `job_id` says which attempt is sending."""

    def ask(self, job_id: int, message: Message) -> Future[Any]:
        """The answer is what was read, or the fields of a write's reply. It is None if the
        attempt is over."""

    def tell(self, job_id: int, message: Message) -> None:
        """Send a message that has no answer."""


Ask: TypeAlias = Callable[[Message], Future[Any]]
"""`Channel.ask`, for one attempt."""
