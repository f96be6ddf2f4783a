"""The rules for subtasks and runs."""

from collections import Counter

from tests.model.model import Model


class FamilyModel(Model):
    def subtasks(self, spawner):
        return [t for t in self.tasks.values() if t.spawner is spawner and not t.forgotten]

    def run(self, first):
        return [task for task in self.tasks.values() if task.first is first]

    def finish(self, task, state, reason=None, gently=False):
        super().finish(task, state, reason, gently)
        if state != "completed":
            self._sweep_along(self.subtasks(task), gently or state == "failed")

    def _sweep_along(self, tasks, gently=False):
        for task in tasks:
            if not task.ended:
                self.finish(task, "cancelled", gently=gently)
                task.was_swept_along = bool(task.spawner)

    def revive(self, task):
        if task.forgotten:
            return
        super().revive(task)
        task.blames, task.was_swept_along = None, False
        if task.first.run_is_cancelled:
            self._sweep_along([task])
        for subtask in self.subtasks(task):
            if subtask.was_swept_along:
                self._retry_with_others(subtask)

    def _retry_with_others(self, task):
        """A cancelled task comes back whatever became of its parents, and then follows them."""
        if self.can_retry(task, despite_parents=task.ended == "cancelled"):
            self.renew(task)

    def can_retry(self, task, despite_parents=False):
        is_barred = task.forgotten or task.first.run_is_cancelled
        return not is_barred and super().can_retry(task, despite_parents)

    def conclude(self, task, outcome, **how):
        if outcome != "subtask_failed":
            super().conclude(task, outcome, **how)
        elif how["subtask"].is_down:
            self.finish(task, "failed", "dependency_failed")
            task.blames = how["subtask"]
        else:
            self.defer(task, may_be_free=True)

    def follow_others(self, task):
        if not task.blames or task.blames.is_down:
            return super().follow_others(task)
        task.blames = None
        if not self.holder(task.unique):
            task.starts -= 1  # A person's retry of the subtask gives this start back.
            self.revive(task)
        return True

    def disown(self, subtask):
        subtask.forgotten = True
        if not subtask.ended:
            self.finish(subtask, "cancelled")

    def is_handled(self, task):
        return any(each.forgotten or each.ended == "completed" for each in task.and_its_spawners())

    def run_state(self, first):
        tasks = self.run(first)
        if not all(task.ended for task in tasks):
            return "running"
        if first.run_is_cancelled or first.ended == "cancelled":
            return "cancelled"
        has_failed = any(task.ended == "failed" and not self.is_handled(task) for task in tasks)
        return "failed" if has_failed else "completed"

    def run_counts(self, first):
        return Counter(map(self.state, self.run(first)))

    def cancel_run(self, first):
        if not first.has_company:
            return self.cancel(first)
        for task in self.run(first):
            task.finishes_steps = False
        if self.run_state(first) in ("completed", "failed"):
            return False
        first.run_is_cancelled = True
        self._sweep_along(self.run(first))
        self.propagate()
        return True

    def retry_run(self, first):
        if not first.has_company:
            return self.retry(first)
        has_any = first.run_is_cancelled or any(task.is_down for task in self.run(first))
        if self.run_state(first) == "completed" or not has_any:
            return False
        first.run_is_cancelled = False
        for task in self.run(first):
            if not task.spawner.is_down if task.was_swept_along else not self.is_handled(task):
                self._retry_with_others(task)
        self.propagate()
        return True
