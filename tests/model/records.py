"""What the model knows of a task, and of a step."""

from dataclasses import dataclass, field
from fractions import Fraction
from math import inf


@dataclass(eq=False)
class Step:
    """A step, a spawn or a wait. A wait is open until it has `ended`."""

    key: str
    kind: str
    ended: bool = False
    failed: bool = False
    result: object = None
    deadline: float = inf
    names: tuple = ()
    signal: "Signal | None" = None
    task: "Task | None" = None
    is_own: bool = False
    awaited: list = field(default_factory=list)
    needed: int = 0
    endings: set = field(default_factory=set)
    """The awaited tasks that have ended since an attempt last reached the wait."""
    is_woken: bool = False


@dataclass(order=True)
class Signal:
    order: int
    name: str
    sent_at: float


@dataclass(eq=False, repr=False)
class Task:
    id: str
    priority: int = 0
    needs: set = field(default_factory=set)
    parents: list = field(default_factory=list)
    runs_anyway: bool = False
    due: float = 0
    not_before: float = 0
    unapproved: bool = False
    unique: str | None = None
    max_failures: int = 3
    max_deferrals: int = 50
    max_steps: int = 10_000
    budget: Fraction | None = None
    root: "Task | None" = None
    spawner: "Task | None" = None
    max_followups: int = 1000

    ended: str | None = None
    reason: str | None = None
    released: bool = False
    failures: int = 0
    deferrals: int = 0
    starts: int = 0
    """Since a person last retried it."""
    followups: int = 0
    spent: Fraction = Fraction(0)
    checkpoint: object = None
    result: object = None
    token: str | None = None
    revoked: bool = False
    finishes_steps: bool = False
    """Its attempt is revoked, but may store the steps that it has begun."""
    lease_ends: float = 0
    began: int = 0
    last_outage: tuple | None = None
    outages: int = 0
    has_progressed: bool = False

    steps: dict = field(default_factory=dict)
    steps_counted: int = 0
    new_steps: set = field(default_factory=set)
    free_restarts: int = 0
    waits: list = field(default_factory=list)
    """The open waits that its latest attempt reached."""
    suspended: bool = False
    question: Step | None = None
    signals: list = field(default_factory=list)
    signal_keys: set = field(default_factory=set)

    blames: "Task | None" = None
    """The subtask whose failure escaped."""
    was_swept_along: bool = False
    """It was cancelled with its spawner or its run."""
    forgotten: bool = False
    has_company: bool = False
    run_is_cancelled: bool = False

    is_held: bool = False
    cause: str | None = None
    tried_by: list = field(default_factory=list)
    claimed_by: str | None = None
    """The build of its latest claim, unless the worker has changed its build since."""
    choice: str | None = None

    def __repr__(self):
        return self.id

    @property
    def first(self):
        """The first task of its run."""
        return self.root or self

    @property
    def is_down(self):
        return self.ended in ("failed", "cancelled")

    def and_its_spawners(self):
        return [self, *(self.spawner.and_its_spawners() if self.spawner else ())]
