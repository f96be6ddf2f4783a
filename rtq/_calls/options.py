"""Task options. Each is declared once, in `Options`.

The checks, the CLI's flags, a plan's fields, the console's form, the bounds on an assistant, the
Lua's defaults and the table in docs/reference/api.md are all derived from there.

To add an option, declare it, run scripts/options_table.py, and write the Lua that acts on the
record's new field.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Protocol, TypedDict, get_type_hints

from rtq._calls import option as bounds
from rtq._calls import option_kinds as kinds
from rtq._calls.option import AT_LEAST, AT_MOST, FREE, SAME, Option
from rtq._calls.option_kinds import Checked as Checked
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.text import quote, suggest
from rtq._core.units import Amount, Duration, Moment

MAX_FOLLOWUPS = 1_000_000


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


class _Handler(Protocol):
    @property
    def name(self) -> str: ...
    def prepare(self) -> object: ...


# fmt: off
class Options(TypedDict, total=False):
    """The options of `@app.task` and `.using`."""

    # An assistant may not change the queue, since another queue would get round a pause.
    queue: Annotated[str, Option(
        kinds.Name(), SAME, "The queue in which the task waits.", default="default",
    )]
    priority: Annotated[int, Option(
        kinds.Whole(-100, 100), FREE, "A task with a higher priority goes first.", default=0,
    )]
    needs: Annotated[str | Iterable[str] | Mapping[str, int], Option(
        kinds.Resources(16), bounds.NO_LIGHTER,
        "The resources that the task uses, such as an API, added to the handler's. "
        "To wait for other tasks, use after.",
        default=(), see="limits.md#weights",
    )]
    tenant: Annotated[str | None, Option(
        kinds.Name(), SAME,
        "The customer whose task this is. Tenants share a queue fairly. "
        "Subtasks and follow-ups inherit the tenant.",
        see="limits.md#tenants",
    )]
    id: Annotated[str | None, Option(
        kinds.Name("ID"), SAME,
        "The task's id, which is otherwise random. Enqueueing an id that exists changes nothing.",
        single=True, see="workflows.md#enqueueing-once",
    )]
    unique: Annotated[str | None, Option(
        kinds.Key(), SAME,
        "While an unfinished task has this key, an enqueue with the same key makes no new task.",
        single=True, see="workflows.md#enqueueing-once",
    )]
    unique_until: Annotated[Literal["finished", "started"], Option(
        kinds.Choice("finished", "started"), SAME,
        "Whether the unique key is freed when the task has finished, or once it has started.",
        default="finished", see="workflows.md#enqueueing-once",
        implied=lambda declared: "finished" if declared.get("unique") else None,
    )]
    debounce: Annotated[Duration | None, Option(
        kinds.Length(), AT_LEAST,
        "The task starts this long after the last enqueue with its unique key, "
        "and has that enqueue's arguments.",
        see="workflows.md#debounce",
    )]
    max_debounce: Annotated[Duration | None, Option(
        kinds.Length(), AT_LEAST,
        "The longest that enqueues may postpone the task. By default, ten times debounce.",
        see="workflows.md#debounce",
        implied=lambda declared: 10 * (declared.get("debounce_ms") or 0) or None,
    )]
    sequence: Annotated[str | None, Option(
        kinds.Key(), SAME, "Tasks with the same key run one at a time, in order.",
        see="sequences.md",
    )]
    if_busy: Annotated[Literal["queue", "interrupt", "reject"], Option(
        kinds.Choice("queue", "interrupt", "reject"), SAME,
        "If the sequence is busy: wait behind its tasks (queue), cancel them (interrupt), "
        "or refuse the enqueue (reject).",
        default="queue", see="sequences.md#when-it-is-busy",
        # Otherwise an assistant could cancel tasks where the handler's own enqueues would wait.
        implied=lambda declared: "queue" if declared.get("sequence") else None,
    )]
    delay: Annotated[Duration | None, Option(
        kinds.Length(may_be_zero=True), AT_LEAST,
        "How long the task waits before it may start, such as 90s or 1h30m.",
        see="workflows.md#date-gates",
    )]
    not_before: Annotated[Moment | None, Option(
        kinds.Instant(), AT_LEAST, "The earliest start, such as 2027-01-04T09:00Z.",
        see="workflows.md#date-gates",
    )]
    expires: Annotated[Duration | Moment | None, Option(
        kinds.Deadline(), bounds.NO_LATER,
        "A duration or a moment. The task is cancelled unless it has started by then.",
        see="workflows.md#date-gates",
    )]
    after: Annotated[str | _HasId | Iterable[str | _HasId] | None, Option(
        kinds.Tasks(100_000), bounds.ALL_OF, "The tasks that must complete first.",
        single=True, see="workflows.md#dependencies",
    )]
    # With "run", an assistant could cancel the task that a handler waits for, and go ahead.
    on_parent_failure: Annotated[Literal["fail", "run"], Option(
        kinds.Choice("fail", "run"), SAME,
        "Whether this task fails or runs, if a task in after fails or is cancelled.",
        default="fail", implied=lambda declared: "fail" if declared.get("after") else None,
    )]
    approval: Annotated[bool, Option(
        kinds.Switch(usual=False), SAME, "The task does not start until a person approves it.",
        default=False,
    )]
    timeout: Annotated[Duration, Option(
        kinds.Length(), AT_MOST, "How long each attempt may take.", default="1h",
    )]
    stall_timeout: Annotated[Duration | None, Option(
        kinds.Length(), AT_MOST, "How long an attempt may go without a sign of progress.",
        see="attempts.md#working-stuck-or-dead",
    )]
    kill_after: Annotated[Duration | None, Option(
        kinds.Length(), AT_MOST,
        "After a timeout or a cancel, how long the handler has to clean up before it is killed.",
        see="deploys.md#stopping-an-attempt",
    )]
    max_failures: Annotated[int, Option(
        kinds.Whole(1, 10_000), AT_MOST,
        "The task fails for good after this many failed attempts, the first included.",
        default=3,
    )]
    max_deferrals: Annotated[int, Option(
        kinds.Whole(0, 100_000), AT_MOST,
        "How often an outage, rtq.Defer or a shutdown may put the task off before it fails.",
        default=50,
    )]
    backoff: Annotated[Duration, Option(
        kinds.Length(may_be_zero=True), AT_LEAST,
        "The pause after the first failure. It doubles after each further one. "
        "With 0, the task is retried at once.",
        default="10s",
    )]
    # A cap below the handler's backoff would shorten the backoff itself.
    max_backoff: Annotated[Duration, Option(
        kinds.Length(may_be_zero=True), AT_LEAST,
        "The longest pause after a failure. If backoff is longer, that is the default.",
        default="10m", implied=lambda declared: declared.get("backoff_ms"),
    )]
    on_failure: Annotated[str | _Handler | None, Option(
        kinds.FailureHandler(), bounds.SAME_HANDLER,
        "A handler to enqueue if this task fails for good.",
        see="handlers.md#when-a-task-fails",
    )]
    budget: Annotated[Amount | None, Option(
        kinds.Money(), AT_MOST, "What the task may spend, with its subtasks and follow-ups.",
        see="budgets.md",
    )]
    max_followups: Annotated[int, Option(
        kinds.Whole(0, MAX_FOLLOWUPS), AT_MOST,
        "How many subtasks and follow-ups the task may have, at any depth. "
        "A subtask or follow-up that does not set this is bound only by its ancestors.",
        default=1000,
    )]
    max_steps: Annotated[int, Option(
        kinds.Whole(1, 1_000_000), AT_MOST, "How many steps, spawns and waits the task may store.",
        default=10_000, see="steps.md#bounds",
    )]
    capture_output: Annotated[bool, Option(
        kinds.Switch(usual=True), SAME, "Store what the task prints and logs.", default=True,
    )]
    keep: Annotated[bool, Option(
        kinds.Switch(usual=True), SAME,
        "Keep the task and its result once it has completed. A failed task is always kept.",
        default=True, see="retention.md#tasks-that-leave-nothing",
    )]
    # W3C baggage alone may take 8,192 characters.
    headers: Annotated[Mapping[str, str] | None, Option(
        kinds.Headers(64, 16_384), bounds.NONE_OF,
        "Text that travels with the task, such as a trace's id, added to the handler's.",
        see="handlers.md#headers",
    )]
# fmt: on


OPTIONS: dict[str, Option] = {
    name: replace(hint.__metadata__[0], name=name)
    for name, hint in get_type_hints(Options, include_extras=True).items()
}
NAMES = tuple(OPTIONS)
CLEARABLE = tuple(name for name, option in OPTIONS.items() if option.default is None)
"""The options that None clears."""
DEFAULT_QUEUE: str = OPTIONS["queue"].default
DEFAULT_MAX_FAILURES: int = OPTIONS["max_failures"].default
DEFAULT_MAX_DEFERRALS: int = OPTIONS["max_deferrals"].default
DEFAULT_MAX_STEPS: int = OPTIONS["max_steps"].default

OUTSIDE_RECORD = {"queue", "priority", "needs", "id", "after"}
"""These go into a call's lane, id or parents. The others are fields of the task's record."""

_GATES_AND_ENDS = (
    ("delay_ms", "expires_ms"),
    ("debounce_ms", "expires_ms"),
    ("not_before", "expires_at"),
)

# What other tools call these options, in lower case and with no separators.
_OTHER_NAMES = {
    "eta": "not_before",
    **dict.fromkeys(["linkerror", "errback", "onerror"], "on_failure"),
    "countdown": "delay",
    **dict.fromkeys(["ignoreresult", "storeresults", "removeoncomplete"], "keep"),
    **dict.fromkeys(
        ["depends", "dependson", "dependencies", "deps", "requires", "parents"], "after"
    ),
    **dict.fromkeys(["timelimit", "softtimelimit"], "timeout"),
}


def suggest_name(unknown: str, known: Collection[str]) -> str:
    """A hint at the option or field that was meant, to end a message with."""
    bare = unknown.lower().replace("_", "").replace("-", "")
    bare = bare.removeprefix("task")  # As in Celery's settings.
    if bare in ("retries", "maxretries") and "max_failures" in known:
        return "; did you mean 'max_failures', which also counts the first attempt?"
    return suggest(_OTHER_NAMES.get(bare, unknown), known)


def unknown_option(name: str, known: Collection[str] = NAMES) -> InvalidInput:
    if name in ("mode", "fatal_on", "hold_after"):
        return InvalidInput(f"{name} belongs on @app.task, since it depends on the handler's code")
    if name == "bind":
        return InvalidInput("unknown option 'bind'; in the handler, call rtq.current()")
    hint = suggest_name(name, known)
    return InvalidInput(
        f"unknown option {quote(name)}{hint or '; the options are ' + ', '.join(known)}"
    )


def check(given: Mapping[str, object], label: Callable[[str], str] = str) -> Checked:
    """`label` turns an option's name into what an error calls it."""
    checked: Checked = {}
    for name, value in given.items():
        if name not in OPTIONS:
            raise unknown_option(name)
        checked |= OPTIONS[name].store(value, label(name))
    if checked.get("backoff_ms", 0) > checked.get("max_backoff_ms", float("inf")):
        rule = f"at most {label('max_backoff')} ({given['max_backoff']!r})"
        raise units.refuse(label("backoff"), rule, given["backoff"])
    _require_time_to_start(checked)
    return checked


def check_typed(typed: Mapping[str, object], label: Callable[[str], str] = str) -> Checked:
    """For options that a person has typed, so that each value is text, or a list or dict of it."""
    read = {name: it if it is None else OPTIONS[name].kind.read(it) for name, it in typed.items()}
    return check(read, label)


def _require_time_to_start(options: Checked) -> None:
    for gate, end in _GATES_AND_ENDS:
        if options.get(gate) and options.get(end) and options[end] <= options[gate]:
            raise InvalidInput(
                f"expires must be later than {gate.removesuffix('_ms')}, or the task could never "
                "start; a duration counts from the enqueue"
            )


def require_sequence(options: Checked) -> None:
    """For a call's final options, since a handler may declare `if_busy` and a call its key."""
    if (if_busy := options.get("if_busy")) and not options.get("sequence"):
        raise InvalidInput(
            f"if_busy={if_busy!r} needs sequence, the key of the tasks that run one at a time; "
            "for a task in no sequence, set if_busy to 'queue'"
        )


def require_sound_debounce(options: Checked) -> None:
    """For a call's final options, since a handler may declare `debounce` and a call its key."""
    if "debounce_ms" not in options and options.get("max_debounce_ms"):
        raise InvalidInput("max_debounce goes with debounce")
    if not (wait_ms := options.get("debounce_ms")):
        return
    if not options.get("unique"):
        raise InvalidInput("debounce needs unique, the key of the enqueues that replace each other")
    if (options.get("max_debounce_ms") or wait_ms) < wait_ms:
        raise InvalidInput("max_debounce must be at least as long as debounce")
    for name, why in {
        "approval": "an enqueue could replace arguments that a person has approved",
        "after": "a waiting task cannot take a later enqueue's parents",
        "unique_until": "a debounced task keeps its key, so that the next one waits for it",
    }.items():
        if options.get(name):
            raise InvalidInput(f"debounce cannot go with {name}: {why}")


def layer(base: Checked, over: Checked) -> Checked:
    """`over` replaces `base`, but adds to its needs, their weights and its headers."""
    merged = base | over
    if "needs" in base and "needs" in over:
        merged |= OPTIONS["needs"].store(base["needs"] + over["needs"])
    if "weights" in base and "weights" in over:
        merged["weights"] = base["weights"] | over["weights"]
    if base.get("headers") and over.get("headers"):
        merged |= OPTIONS["headers"].store(base["headers"] | over["headers"])
    _require_time_to_start(merged)
    return merged


def as_written(options: Checked) -> dict[str, Any]:
    """Stored options, as a plan would write them."""
    return {
        name: option.kind.show(stored)
        for name, option in OPTIONS.items()
        if (stored := option.load(options)) is not None
    }


def record_defaults() -> dict[str, int]:
    """The numbers that stand in for the fields that a task's record leaves out."""
    return {
        option.field: option.stored_default
        for name, option in OPTIONS.items()
        if name not in OUTSIDE_RECORD and isinstance(option.stored_default, int)
    }
