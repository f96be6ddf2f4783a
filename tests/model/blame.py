"""The rules of docs/contributing/breakers.md, restated apart from how the scripts work."""

import itertools
from dataclasses import dataclass, field

THRESHOLD, COOLDOWN, MAX_COOLDOWN = 2, 1000, 4000
CALL_LEASE = 20


@dataclass(eq=False)
class Task:
    id: str
    needs: list
    claim: object = None
    began: int = 0
    began_at: float = 0
    due_at: float = 0
    failures: int = 0
    outages: int = 0
    last_outage: tuple | None = None
    has_progressed: bool = False
    checkpoint: str | None = None
    does_without: set = field(default_factory=set)

    @property
    def is_newcomer(self):
        return not (self.failures or self.outages)


@dataclass(eq=False)
class Breaker:
    name: str
    cause: str | None = None
    opened: int = 0
    succeeded: int = 0
    opened_at: float = 0
    cools_at: float = 0
    held_until: float = 0
    renewed_until: float = 0
    cooldown: float | None = None
    newcomers_cooldown: float = COOLDOWN
    outages: list = field(default_factory=list)
    """A row has, for each error, its task and the narrow name that explains it, if any."""
    failures: list = field(default_factory=list)
    last_header: tuple = (None, 0)
    """The last task to get a Retry-After, and its length."""
    failure_kind: str | None = None
    slowest_failure: float = 0
    broken_rows: int = 0
    bystander_outages: int = 0
    bystander_progress: int = 0
    probe: Task | None = None
    probe_progress: int = 0
    call_at: float | None = None
    is_raising: bool = False

    @property
    def has_scattered_errors(self):
        return self.broken_rows >= 10 or 3 <= self.bystander_outages <= self.bystander_progress / 3

    def forget_scatter(self):
        self.broken_rows = self.bystander_outages = self.bystander_progress = 0

    def break_rows(self):
        self.outages, self.failures, self.failure_kind = [], [], None
        self.last_header = None, 0

    def hold_for(self, task, header):
        """One task's header holds the others for a cooldown. Two hold them as long as both say."""
        other, other_header = self.last_header
        agreed = min(header, other_header) if other is not task else 0
        return max(agreed, min(header, COOLDOWN))

    def close(self):
        if self.cause:
            self.last_header = None, 0
        self.cause, self.probe, self.probe_progress = None, None, 0
        self.call_at, self.is_raising = None, False

    def hears(self, task):
        return self.probe is task if self.cause else task.began > self.opened


def points_here(row):
    """Do these errors show that the resource itself is at fault?"""
    names = [name for _, name in row]
    return not any(names) or len(set(filter(None, names))) + names.count(None) >= 3


class BlameModel:
    """Every task needs "llm", which has a probe function, and perhaps one "tenant:N"."""

    def __init__(self, names):
        self.now, self.tasks, self.tick = 0, {}, itertools.count(1).__next__
        self.breakers = {name: Breaker(name) for name in names}

    def of(self, task):
        return [self.breakers[name] for name in task.needs]

    def state(self, breaker):
        if not breaker.cause:
            return "closed"
        return "open" if self.now < max(breaker.cools_at, breaker.renewed_until) else "probing"

    def can_start(self, task):
        is_held = any(self.state(b) == "open" or b.probe for b in self.of(task))
        return self.is_ready(task) and not is_held

    def is_ready(self, task):
        return not task.claim and task.due_at <= self.now

    def newcomers_due(self, breaker):
        """The tasks for which the cooldown is over, although it is not for others."""
        is_soft = breaker.held_until <= breaker.opened_at and not breaker.is_raising
        if not (is_soft and self.now >= breaker.opened_at + breaker.newcomers_cooldown):
            return []
        waiting = (task for task in self.tasks.values() if self.is_ready(task) and task.is_newcomer)
        return [task for task in waiting if breaker.name in task.needs]

    def start(self, task, claim):
        task.claim, task.began, task.began_at = claim, self.tick(), self.now
        task.does_without = set()
        for breaker in self.of(task):
            breaker.probe = task if breaker.cause else None

    def open(self, breaker, cause, task=None, hold=0):
        if task:
            factor = 1 if breaker.probe_progress else 2
            goes_on = breaker.cooldown and task.is_newcomer
            longer = min(breaker.newcomers_cooldown * factor, MAX_COOLDOWN)
            breaker.newcomers_cooldown = longer if goes_on else COOLDOWN
            breaker.cooldown = min((breaker.cooldown or 0) * factor, MAX_COOLDOWN) or COOLDOWN
        breaker.close()
        breaker.break_rows()
        breaker.cause, breaker.opened, breaker.opened_at = cause, self.tick(), self.now
        breaker.cools_at, breaker.held_until = (
            self.now + (hold or breaker.cooldown),
            self.now + hold,
        )
        breaker.renewed_until, breaker.call_at = 0, self.now
        breaker.forget_scatter()

    def reset(self, breaker):
        breaker.close()
        breaker.break_rows()
        breaker.forget_scatter()
        breaker.cooldown = None

    def call(self, breaker, raises):
        """Returns whether the probe function is due."""
        if breaker.call_at is None or breaker.call_at > self.now:
            return False
        if breaker.probe or not (breaker.is_raising or self.state(breaker) == "open"):
            breaker.call_at, breaker.is_raising = None, False
            return False
        if breaker.is_raising and not raises:
            breaker.cools_at = breaker.held_until
        breaker.is_raising, breaker.call_at = raises, self.now + COOLDOWN
        breaker.renewed_until = breaker.call_at + CALL_LEASE if raises else 0
        return True

    def beat(self, task):
        for breaker in self.of(task):
            wait = breaker.cooldown or COOLDOWN
            if breaker.cause not in ("outage", "operator") and not breaker.probe_progress:
                wait = max(wait, min(breaker.slowest_failure * 1.25, MAX_COOLDOWN))
            if breaker.probe is task and self.now >= task.began_at + wait:
                breaker.close()

    def progress(self, task):
        task.has_progressed, task.outages, task.last_outage = True, 0, None
        for breaker in self.of(task):
            if breaker.name in task.does_without:
                continue
            if not breaker.cause:
                breaker.broken_rows += bool(breaker.outages)
                breaker.break_rows()
                breaker.cooldown = None
            elif breaker.probe is task:
                breaker.probe_progress += 1
            else:
                breaker.bystander_progress += 1

    def works(self, breaker, task):
        if breaker.hears(task):
            breaker.break_rows()
            breaker.close()
        breaker.cooldown = COOLDOWN if breaker.cause else None

    def healthy(self, task, breaker):
        task.does_without.discard(breaker.name)
        self.progress(task)
        self.works(breaker, task)

    def fall_back(self, task, breaker, header):
        task.does_without.add(breaker.name)
        if breaker.hears(task) or not breaker.cause:
            self._hear_outage(breaker, task, None, header)
        else:
            breaker.bystander_outages += 1

    def _hear_outage(self, breaker, task, narrow, header):
        self._count_outage(breaker, task, narrow, breaker.hold_for(task, header))
        if header:
            breaker.last_header = task, header

    def _count_outage(self, breaker, task, narrow, hold):
        is_excused = breaker.has_scattered_errors or breaker.probe_progress >= 5
        if breaker.cause and (hold or not is_excused):
            self.open(breaker, "outage", task, hold)
            return
        breaker.close()
        breaker.outages.append((task, narrow))
        is_long = len(breaker.outages) >= THRESHOLD * (2 if breaker.has_scattered_errors else 1)
        if points_here(breaker.outages) and (hold or is_long):
            self.open(breaker, "outage", task, hold)

    def _told(self, task, is_inferred):
        """Each breaker that hears of an error, with the narrow name that may explain it."""
        shared, *narrow = self.of(task)
        told = [(shared, None)]
        if narrow and is_inferred:
            told = [(shared, narrow[0].name)] * (not narrow[0].cause) + [(narrow[0], None)]
        return [(breaker, name) for breaker, name in told if breaker.hears(task)]

    def outage(self, task, is_inferred, is_confirmed, header):
        blamed, last = self.of(task)[: 1 + is_inferred], task.last_outage
        task.last_outage = blamed, task.began, self.tick()
        is_excused = is_confirmed or not last or (task.has_progressed and task.outages < 5)
        if not is_excused and all(
            b in last[0] and not b.cause and b.opened < last[1] and b.succeeded > last[2]
            for b in blamed
        ):
            task.failures += 1
        else:
            for breaker in blamed:
                breaker.bystander_outages += bool(breaker.cause) and not breaker.hears(task)
            for breaker, narrow in self._told(task, is_inferred):
                self._hear_outage(breaker, task, narrow, header)
            opened_now = [b for b in blamed if b.opened > task.last_outage[2]]
            if not any(b.held_until == self.now + header for b in opened_now):
                task.due_at = self.now + header
            task.outages += 1
        self._release(task)

    def fail(self, task, kind):
        task.outages, task.last_outage = 0, None
        for breaker, narrow in self._told(task, is_inferred=True):
            if not breaker.cause and breaker.failure_kind != kind:
                breaker.failures, breaker.failure_kind, breaker.slowest_failure = [], kind, 0
            if breaker.cause in (None, kind):
                breaker.slowest_failure = max(breaker.slowest_failure, self.now - task.began_at)
                breaker.failures.append((task, narrow))
                is_long = len({each for each, _ in breaker.failures}) >= THRESHOLD
                if breaker.cause or (is_long and points_here(breaker.failures)):
                    self.open(breaker, kind, task)
        task.failures += 1
        self._release(task)

    def complete(self, task):
        for breaker in self.of(task):
            if breaker.name not in task.does_without:
                self.works(breaker, task)
                breaker.succeeded = self.tick()
        self._release(self.tasks.pop(task.id))

    def _release(self, task):
        task.claim = None
        for breaker in self.of(task):
            if breaker.probe is task:
                breaker.probe, breaker.probe_progress = None, 0
