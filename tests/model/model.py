"""The rules of the manual, restated with no reference to how the scripts work.

These are the queue's. families.py adds subtasks and runs, and steps.py what a handler stores.
"""

import itertools

from tests.model.records import Task

LEASE, COOLDOWN, PERIOD, THRESHOLD, RATE = 500, 1500, 1500, 2, 2
SCATTERED_ROWS, PROBE_PROGRESS, EXCUSED_OUTAGES = 10, 5, 5


class Model:
    """Resources: "llm" has the breaker, "db" a concurrency of one, and "api" a rate."""

    def __init__(self):
        self.now, self.tasks, self.api_starts, self.paused = 0, {}, [], False
        self.tick = itertools.count(1).__next__
        self.open_until = self.probe = None
        self.streak = self.opened = self.succeeded = self.probe_began = 0
        self.probe_progress = 0
        self.forget_scatter()

    @property
    def breaker(self):
        if self.open_until is None:
            return "closed"
        return "open" if self.now < self.open_until else "probing"

    def state(self, task):
        if task.ended:
            return task.ended
        if task.token:
            return "pending" if task.revoked else "running"
        waits = not task.released or task.unapproved or max(task.due, task.not_before) > self.now
        return "pending" if waits or task.suspended else "ready"

    def may_be_claimed(self, task):
        return self.state(task) == "ready"

    def can_start(self, task):
        running = [each for each in self.tasks.values() if each.token]
        blocked = {
            "llm": self.breaker == "open" or self.probe,
            "db": any("db" in each.needs for each in running),
            "api": sum(at > self.now - PERIOD for at in self.api_starts) >= RATE,
        }
        return (
            self.may_be_claimed(task)
            and not self.paused
            and not any(blocked[n] for n in task.needs)
        )

    def holder(self, key):
        return next(
            (t for t in self.tasks.values() if key and t.unique == key and not t.ended), None
        )

    def add(self, task):
        found = (
            self.tasks.get(task.id)
            or self.holder(task.unique)
            or self.tasks.setdefault(task.id, task)
        )
        self.propagate()
        return found

    def propagate(self):
        while any(map(self.follow_others, self.tasks.values())):  # Parents come first.
            pass

    def follow_others(self, task):
        """Returns whether the task has ended, or come back, because of another."""
        before = task.ended
        if self.broken(task):
            if not task.ended:
                self.finish(task, "failed", "dependency_failed")
        elif task.reason == "dependency_failed" and not task.began:
            self.revive(task)
        else:
            task.released |= all(parent.ended for parent in task.parents)
        return task.ended != before

    def broken(self, task):
        return not task.runs_anyway and any(parent.is_down for parent in task.parents)

    def finish(self, task, state, reason=None, gently=False):
        """If it ends `gently`, its attempt may finish the steps that it has begun."""
        if gently and task.token and not task.revoked:
            task.finishes_steps = True
        elif state == "cancelled" and not gently:
            task.finishes_steps = False
        task.ended, task.reason, task.revoked = state, reason, bool(task.token)

    def revive(self, task):
        task.ended, task.reason, task.due = None, None, 0

    def start(self, task, token):
        task.token, task.began, task.lease_ends = token, self.tick(), self.now + LEASE
        task.starts += 1
        if "api" in task.needs:
            self.api_starts.append(self.now)
        if "llm" in task.needs and self.breaker == "probing":
            self.probe, self.probe_began, self.probe_progress = task, self.now, 0

    def beat(self, task):
        task.lease_ends = self.now + LEASE
        if self.probe is task and not task.revoked and self.now >= self.probe_began + COOLDOWN:
            self.close()

    def trip(self):
        self.open_until, self.opened = self.now + COOLDOWN, self.tick()
        self.probe, self.streak = None, 0
        self.forget_scatter()

    def reset(self):
        self.close()
        self.forget_scatter()

    def forget_scatter(self):
        self.broken_rows = self.bystander_outages = self.bystander_progress = 0

    def close(self):
        self.open_until, self.probe, self.streak = None, None, 0

    def heard(self, task):
        return self.probe is task or (self.breaker == "closed" and task.began > self.opened)

    def progress(self, task):
        """It has stored a new step, or changed its checkpoint."""
        task.has_progressed, task.last_outage, task.outages = True, None, 0
        if "llm" in task.needs and self.breaker == "closed":
            self.broken_rows, self.streak = self.broken_rows + (self.streak > 0), 0
        elif "llm" in task.needs and self.probe is not task:
            self.bystander_progress += 1
        self.probe_progress += self.probe is task

    def end(self, task, outcome, followups=(), **how):
        self._end_attempt(task, outcome, followups, **how)
        self.propagate()

    def reap(self):
        """Their attempts end at one instant, so no spawner's failure cancels another of them."""
        overdue = [t for t in self.tasks.values() if t.token and t.lease_ends <= self.now]
        for task in reversed(overdue):
            self._end_attempt(task, "orphaned")
        self.propagate()
        return overdue

    def _end_attempt(self, task, outcome, followups=(), **how):
        if not task.revoked:
            if outcome != "outage" or task.new_steps:
                task.last_outage, task.outages = None, 0
            self.conclude(task, outcome, followups=followups, **how)
        task.token, task.revoked, task.finishes_steps = None, False, False
        if self.probe is task:
            self.probe = None

    def conclude(self, task, outcome, **how):
        if outcome == "completed":
            self._complete(task, how["followups"], how["result"])
        elif outcome == "outage":
            self._outage(task)
        elif outcome == "interrupted":
            self.defer(task, may_be_free=bool(task.new_steps))
        elif outcome == "deferred":
            self.defer(task)
            task.due, task.unapproved = self.now + how["delay"], how["approval"]
        else:
            self._fail(task, fatal=outcome == "fatal")

    def _complete(self, task, followups, result):
        if "llm" in task.needs:
            self.succeeded = self.tick()
            if self.heard(task):
                self.close()
        if not self.add_followups(task, len(followups)):
            return
        self.finish(task, "completed")
        task.result = result
        for id in followups:
            self.add(Task(id, root=task.first))

    def add_followups(self, task, count):
        """Returns whether they fit."""
        first = task.first
        if first.followups + count > first.max_followups:
            self.pass_limit(task, "followups_exhausted")
            return False
        first.followups += count
        first.has_company |= count > 0
        return True

    def _outage(self, task):
        task.needs.add("llm")
        previous, task.last_outage = task.last_outage, (task.began, self.tick())
        is_excused = (task.has_progressed or task.steps_counted) and task.outages < EXCUSED_OUTAGES
        if (
            previous
            and not is_excused
            and self.breaker == "closed"
            and self.opened < previous[0]
            and self.succeeded > previous[1]
        ):
            self._fail(task)
            return
        task.outages += 1
        is_scattered = (
            self.broken_rows >= SCATTERED_ROWS
            or 3 <= self.bystander_outages <= self.bystander_progress / 3
        )
        self.bystander_outages += self.breaker != "closed" and self.probe is not task
        if self.heard(task):
            if self.probe is task and (is_scattered or self.probe_progress >= PROBE_PROGRESS):
                self.close()
            self.streak += 1
            threshold = THRESHOLD * (2 if is_scattered else 1)
            if self.probe is task or self.streak >= threshold:
                self.trip()
        self.defer(task, may_be_free=bool(task.new_steps))

    def _fail(self, task, fatal=False):
        task.failures += 1
        if fatal or task.failures == task.max_failures:
            self.finish(task, "failed", "fatal" if fatal else "failures_exhausted")

    def defer(self, task, may_be_free=False):
        """Each step that is stored pays for one start."""
        if may_be_free and task.free_restarts < task.steps_counted:
            task.free_restarts += 1
            return
        task.deferrals += 1
        if task.deferrals > task.max_deferrals:
            self.finish(task, "failed", "deferrals_exhausted")

    def pass_limit(self, task, reason):
        if not task.revoked:
            task.failures += 1
            self.finish(task, "failed", reason, gently=True)
            self.propagate()

    def spend(self, task, amount):
        payers = {task, task.first}
        for payer in payers:
            payer.spent += amount
        if any(payer.budget is not None and payer.spent > payer.budget for payer in payers):
            self.pass_limit(task, "budget_exceeded")

    def cancel(self, task):
        task.finishes_steps = False
        if not task.ended:
            self.finish(task, "cancelled")
            self.propagate()
        return task.ended == "cancelled"

    def approve(self, task, approved=True):
        if not task.unapproved or self.state(task) != "pending":
            return False
        if approved:
            task.unapproved = False
        else:
            self.cancel(task)
        return True

    def can_retry(self, task, despite_parents=False):
        is_held_back = self.holder(task.unique) or (self.broken(task) and not despite_parents)
        return task.is_down and not is_held_back

    def renew(self, task):
        """What any retry does."""
        if task.ended == "cancelled" and not task.began:
            task.released = False
        task.failures = task.deferrals = task.free_restarts = task.starts = 0
        task.last_outage, task.outages = None, 0
        self.revive(task)

    def retry(self, task):
        if allowed := self.can_retry(task):
            self.renew(task)
            self.propagate()
        return allowed
