"""What to do next, as data. The CLI prints a command, the console a button, and MCP a tool call."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from rtq._store.actions import NO_QUESTION as NO_QUESTION
from rtq._wording.phrases import command

Verb: TypeAlias = Literal[
    "show",  # id | run
    "why",  # id | run
    "wait",  # id | run
    "logs",  # id, follow
    "list",  # any of run, state, queue, unapproved and held
    "workers",
    "schedules",
    "doctor",
    "resources",  # resource
    "breaker list",
    "retry",  # id, cause or run, perhaps with budget, max_followups, from_step, reuse or as_new
    "cancel",  # id | cause | run
    "approve",  # id, question, perhaps with note
    "send",  # id, signal
    "resume",  # queue | handler
    "worker",  # app or allow_commands, and queue. Only a shell can start one.
]

_POSITIONAL = {"id", "signal", "resource", "app"}
_PLACEHOLDERS = {"note": "TEXT", "from_step": "NAME", "app": "MODULE:APP"}


@dataclass(frozen=True)
class NextStep:
    verb: Verb
    arguments: dict[str, str | bool | None]
    """None stands for a value that a person must fill in."""

    def command_line(self) -> str:
        subjects, flags = list[str](), list[str]()
        for name, value in self.arguments.items():
            word = _PLACEHOLDERS[name] if value is None else str(value)
            if name in _POSITIONAL or (self.verb, name) == ("resume", "queue"):
                subjects.append(word)
            elif (name, value) != ("question", NO_QUESTION):
                flags += ["--" + name.replace("_", "-"), *([] if value is True else [word])]
        return command(self.verb, subjects, *flags)


def step(verb: Verb, **arguments: str | bool | None) -> NextStep:
    return NextStep(verb, arguments)


class Advice(NamedTuple):
    """A sentence, and what to do about it."""

    words: str
    next: NextStep | None = None
    """None if there is nothing to do, as for a wait that ends by itself."""
    moment: datetime | None = None
    """A time that completes `words`, as in "It wakes at ". The console shows it in local time."""
