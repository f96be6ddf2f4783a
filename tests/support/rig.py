"""Drives the scripts one step at a time, playing the workers."""

import itertools

import rtq
from rtq._attempts import writes
from rtq._attempts.reports import Report, failure_report
from rtq._calls import calls
from rtq._codec import values
from rtq._store import clock, enqueue, fleet, ticks, work


class Rig:
    def __init__(self, link, lease=30):
        self._lease = lease
        self.link = link
        self.app = rtq.App("redis://unused", namespace=link.namespace)
        self.app._client.link = link
        self.job = self.app.task(name="job", backoff=0)(lambda *args: None)
        self.other = self.app.task(name="other", backoff=0)(lambda *args: None)
        self._rounds = itertools.count(1)
        self._queues, self._builds = {}, {}
        self.join()

    def run(self, op):
        return self.link.run(op)

    def join(self, worker="w", queues=None, handlers=None, build=None):
        self._builds[worker] = build = self._builds.get(worker, "") if build is None else build
        manifest = self.app._registry.manifest("", "", commands=False, build=build)
        for name in set(manifest.modes) - set(handlers or manifest.modes):
            del manifest.modes[name]
        self._queues[worker] = queues or self._queues.get(worker, ["default"])
        self.run(
            work.join(worker, manifest, queues=self._queues[worker], slots=10, lease=self._lease)
        )

    def resource(self, name, **options):
        """Deploy this declaration, in place of any earlier one of the name."""
        self.app._registry.resources.pop(name, None)
        self.app.resource(name, **options)
        self.join()

    def retention(self, **options):
        """Replace the app's retention, as a new version of its code would."""
        self.app._registry.retention = ""
        self.app.retention(**options)

    def declare_schedules(self):
        """Start the worker again, with the schedules that the app has by now."""
        self.join()
        self.run(ticks.declare([*self.app._registry.schedules.values()], "app"))
        self.fire()

    def fire(self):
        self.run(ticks.fire_due())

    def add(self, **options):
        return self.job.using(**options).enqueue()

    def add_many(self, count, **options):
        handler = self.job.using(**options)
        return self.app.enqueue_many([handler.prepare() for _ in range(count)])

    def exchange(self, free=0, worker="w", round=None, **news):
        return self.run(work.exchange(worker, round or next(self._rounds), free, **news))

    def claim(self, count=100, worker="w"):
        """All that the worker can claim now, up to `count`."""
        claims = []
        while len(claims) < count:
            reply = self.exchange(count - len(claims), worker)
            claims += reply.claims
            if not reply.joined:
                self.join(worker)
            elif reply.next_in != 0:
                break
        return claims

    def one(self, task=None):
        (claim,) = self.claim(1)
        assert task is None or claim.id.decode() == task.id
        return claim

    def end(self, claim, report):
        (state,) = self.exchange(ended=[(claim, report)]).states
        return state.decode().strip()

    def complete(self, claim, result=None, then=()):
        report = Report(
            "completed", values.encode("result", result), "", [*map(calls.to_plain, then)]
        )
        if then:
            report = self.run(enqueue.stage(claim.id.decode(), claim.token, report))
        return self.end(claim, report)

    def fail(self, claim, kind="ValueError", **fields):
        return self.end(
            claim, failure_report("error", f"{kind}: boom", "Traceback", kind=kind, **fields)
        )

    def kill(self, task):
        """Fail a ready task for good."""
        return self.fail(self.one(task), fatal=1)

    def outage(self, claim, resource="llm", **fields):
        return self.end(claim, failure_report("outage", "down", resources=resource, **fields))

    def defer(self, claim, **fields):
        return self.end(claim, failure_report("deferred", "later", **fields))

    def hold(self, claim, cause="c" * 12, problem="it diverged", **fields):
        fields = {"cause": cause, "call": "ca11", "can_choose": 1} | fields
        return self.end(claim, failure_report("held", problem, **fields))

    def write(self, claim, write, number=None):
        """The reply's fields, or None if the claim is over."""
        is_awaited = not isinstance(write, writes.SetProgress | writes.AppendOutput | writes.Emit)
        update = work.Update(claim, write, (number or next(self._rounds)) if is_awaited else 0)
        return self.run(work.update([update]))[0]

    def update(self, claim, kind, value, number=None):
        """Send a write that has one value. For output, `number` is its total size. Returns whether
        the attempt may go on."""
        write = {
            "checkpoint": writes.SaveCheckpoint(value),
            "healthy": writes.ReportHealthy(value),
            "output": writes.AppendOutput(value, number or len(value)),
            "print": writes.AppendPrint(value, number or len(value)),
            "progress": writes.SetProgress(value),
            "spend": writes.Spend(value),
        }[kind]
        reply = self.write(claim, write, number)
        return reply is not None and "over" not in reply

    def beat(self, *claims, worker="w"):
        return self.run(work.heartbeat(worker, claims))

    def now(self):
        return self.run(fleet.now_ms())

    def advance(self, seconds):
        self.run(clock.advance(self.link.prefix, round(seconds * 1000)))
        self.beat()

    def reap(self, steady_for=1e9):
        return self.run(work.reap(self.now(), steady_for)).orphans

    def tidy(self):
        while self.run(work.tidy()):
            pass

    def drain(self):
        order = []
        while claims := self.claim():
            order += ids(claims)
            for claim in claims:
                self.complete(claim)
        return order

    def events(self, kind):
        return [event for event in self.run(fleet.events(None, 10_000)) if event.kind == kind]


def ids(items):
    return [item.id.decode() if isinstance(item.id, bytes) else item.id for item in items]


def waits(task):
    return [(wait.kind, wait.subject) for wait in task.info().waiting_on]
