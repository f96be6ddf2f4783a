"""The rules for what a handler stores: steps, spawns and waits.

A wait returns "ended", "timed_out" or "open". Any call may also fail its task, by passing a limit.
"""

from math import inf

from tests.model.families import FamilyModel
from tests.model.records import Signal, Step


class StepModel(FamilyModel):
    def start(self, task, token):
        super().start(task, token)
        task.waits, task.new_steps = [], set()

    def finish(self, task, state, reason=None, gently=False):
        task.suspended, task.question = False, None
        super().finish(task, state, reason, gently)

    def propagate(self):
        super().propagate()
        for task in self.tasks.values():
            for wait in task.waits:
                wait.endings |= {other for other in wait.awaited if other.ended}
                wait.is_woken |= bool(wait.awaited) and len(wait.endings) >= wait.needed
            if not task.waits or any(w.is_woken or w.deadline <= self.now for w in task.waits):
                task.suspended = False

    def conclude(self, task, outcome, **how):
        if outcome != "suspended":
            return super().conclude(task, outcome, **how)
        if task.question not in task.waits:
            task.question = next(iter(self.open_questions(task)), None)
        task.suspended = True
        return self.defer(task, may_be_free=True)

    def _has_room(self, task):
        if task.steps_counted >= task.max_steps:
            self.pass_limit(task, "steps_exhausted")
        return task.steps_counted < task.max_steps

    def _find_or_add(self, task, step):
        if step.key not in task.steps and self._has_room(task):
            task.steps[step.key] = step
            task.steps_counted += 1
            task.new_steps.add(step)
        return task.steps.get(step.key)

    def _leave(self, task, wait):
        task.waits = [each for each in task.waits if each is not wait]
        if task.question is wait:
            task.question = None

    def _end(self, task, step, result):
        step.ended, step.result = True, result
        self._leave(task, step)
        return "ended"

    def step(self, task, key, result, failed=False):
        """Also how the handler stores what a wait came to."""
        step = self._find_or_add(task, Step(key, "step"))
        if step and not step.ended:
            self._end(task, step, result)
            step.failed = failed
            if step.kind == "step" and not failed:
                self.progress(task)

    def spawn(self, task, key, subtask):
        if key in task.steps or not self._has_room(task):
            return
        if set(subtask.parents) & set(task.and_its_spawners()):
            return
        is_own = subtask.id not in self.tasks
        if is_own and not self.add_followups(task, 1):
            return
        task.first.has_company = True
        step = self._find_or_add(task, Step(key, "spawn", task=self.add(subtask), is_own=is_own))
        self._end(task, step, subtask.id)

    def wait(self, task, wait, timeout):
        if set(wait.awaited) & set(task.and_its_spawners()):
            return None
        wait.deadline = self.now + (timeout or inf)
        if not (wait := self._find_or_add(task, wait)):
            return None
        if wait.ended:
            task.waits = [each for each in task.waits if each is not wait]
            return "ended"
        in_time = [s for s in task.signals if s.name in wait.names and s.sent_at <= wait.deadline]
        if in_time:
            wait.signal = min(in_time)
            task.signals.remove(wait.signal)
            return self._end(task, wait, wait.signal.order)
        if wait.kind == "result" and wait.awaited[0].ended == "completed":
            return self._end(task, wait, wait.awaited[0].result)
        if wait.deadline <= self.now:
            self._leave(task, wait)
            return self._end(task, wait, None) if wait.kind == "sleep" else "timed_out"
        wait.endings, wait.is_woken = set(), False
        task.waits += [wait] * (wait not in task.waits)
        if wait.kind == "ask":
            task.question = task.question or wait
        self.propagate()
        return "open"

    def send(self, task, signal_name, key):
        """Returns whether it is accepted, and the signal's value if it is new."""
        if key in task.signal_keys or task.ended:
            return key in task.signal_keys, None
        signal = Signal(self.tick(), signal_name, self.now)
        task.signals.append(signal)
        task.signal_keys |= {key} - {None}
        for wait in task.waits:
            wait.is_woken |= signal_name in wait.names
        self.propagate()
        return True, signal.order

    def open_questions(self, task):
        return [wait for wait in task.waits if wait.kind == "ask" and not wait.ended]

    def posed(self, task):
        return task.question if task.question and task.question.deadline > self.now else None

    def approve(self, task, approved=True):
        if not (question := self.posed(task)):
            return super().approve(task, approved)
        question.ended, question.result, question.is_woken = True, approved, True
        task.question = None
        self.propagate()
        return True

    def forget(self, task, key):
        """The step still counts against the task's limits."""
        if step := task.steps.pop(key, None):
            self._leave(task, step)
            task.new_steps.discard(step)
            task.signals += filter(None, [step.signal])
            if step.is_own:
                self.disown(step.task)

    def retry_from(self, task, key):
        if not self.can_retry(task):
            return False
        steps, task.finishes_steps = list(task.steps.values()), False
        for step in steps[list(task.steps).index(key) :]:
            self.forget(task, step.key)
            task.steps_counted -= 1
            task.first.followups -= step.is_own
        self.renew(task)
        self.propagate()
        return True
