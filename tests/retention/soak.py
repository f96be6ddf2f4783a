"""A simulated month of agent runs, through a Redis with `maxmemory` and default retention.

    python -m tests.retention.soak     the long version, which prints its figures

A `Rig` plays the workers, and the server's clock is moved. Any refused enqueue raises.
"""

import random
import tempfile
from collections import Counter
from dataclasses import dataclass

import rtq
from rtq._attempts.writes import Emit
from rtq._codec import values
from rtq._connections import address
from rtq._connections.link import Link
from rtq._store import actions
from tests.support import audit, writes
from tests.support.rig import Rig
from tests.support.servers import Server

HOUR, DAY, DAYS = 3600, 86_400, 30
STEPS, SUBTASKS = 6, 2
FATES = {"completed": 70, "caught": 12, "cancelled": 5, "failed": 5, "asking": 5, "held": 3}


@dataclass
class Unfinished:
    """A run that can still go on."""

    fate: str
    tasks: list
    size: int
    resumes_at: float


class Soak:
    def __init__(self, server, run_bytes, seed=0):
        self.server, self.run_bytes, self.random = server, run_bytes, random.Random(seed)
        self.rig = Rig(Link(address.parse(server.url), "default"))
        self.maxmemory = server.client.info("memory")["maxmemory"]
        self.unfinished, self.figures, self.clock = [], Counter(), 0

    def note_peak(self, name, value):
        self.figures[name] = max(self.figures[name], value)

    def choose_fate(self, size):
        """Failed runs stay under a quarter of the memory, and waiting ones under a tenth."""
        (fate,) = self.random.choices(list(FATES), FATES.values())
        alike = [run for run in self.unfinished if (run.fate == "failed") == (fate == "failed")]
        share = 0.24 if fate == "failed" else 0.1
        has_room = sum(run.size for run in alike) + size < share * self.maxmemory
        return fate if has_room or fate in ("completed", "caught", "cancelled") else "completed"

    def work(self, claim, size):
        piece = self.random.randbytes(size // (STEPS + 1))
        writes.send(self.rig, claim, *(writes.step(f"think-{n}", piece) for n in range(STEPS)))
        self.rig.write(claim, Emit(values.pack(piece), total=1))
        self.rig.update(claim, "output", b"thinking\n" * 100, 900)

    def run_an_agent(self):
        rig, size = self.rig, int(self.run_bytes * self.random.uniform(0.5, 1.5))
        fate, agent = self.choose_fate(size), rig.job.enqueue("a prompt " * 200)
        claim = rig.one(agent)
        self.work(claim, size // 2)
        subtasks = writes.spawn_all(rig, claim, [rig.other.prepare() for _ in range(SUBTASKS)])
        for at, subtask in enumerate(subtasks):
            self.work(own := rig.one(subtask), size // 2 // SUBTASKS)
            rig.fail(own, fatal=1) if fate == "caught" and at == 0 else rig.complete(own, "done")
        if fate == "failed":
            rig.fail(claim, fatal=1)
        elif fate == "held":
            rig.hold(claim)
        elif fate in ("asking", "cancelled"):
            writes.send(rig, claim, writes.ask("publish"))
            rig.end(claim, writes.suspension("publish"))
        else:
            rig.complete(claim, "an answer " * 50)
        if fate == "cancelled":
            rig.app.get_run(agent.id).cancel()
        elif fate in ("failed", "held", "asking"):
            days = self.random.uniform(2, 29 if fate == "failed" else 10)
            self.unfinished.append(
                Unfinished(fate, [agent, *subtasks], size, self.clock + days * DAY)
            )
        self.figures.update({"runs": 1, fate: 1, "bytes stored": size})
        self.note_peak("peak used_memory", self.server.client.info("memory")["used_memory"])

    def resume(self, run):
        """Every task of the run is there with all its steps, and the run completes."""
        rig, agent = self.rig, run.tasks[0]
        for task in run.tasks:
            assert not task.info().trimmed
            assert sum(step.kind == "step" for step in task.steps()) == STEPS
        if run.fate == "asking":
            assert rig.run(actions.approve([agent.id])) == {}
        else:
            rig.app.get_run(agent.id).retry()
        rig.complete(rig.one(agent))
        assert rig.app.get_run(agent.id).info().counts["completed"] == len(run.tasks)
        self.unfinished.remove(run)
        self.figures["resumed whole"] += 1

    def go(self, bursts_a_day, runs_a_burst):
        """Housekeeping runs only between bursts."""
        for _ in range(DAYS * bursts_a_day):
            for _ in range(runs_a_burst):
                self.run_an_agent()
            self.rig.advance(DAY / bursts_a_day)
            self.clock += DAY / bursts_a_day
            self.rig.tidy()
            meta = audit.fields(self.rig.link, "meta")
            for name in audit.SIZE_TOTALS:
                self.note_peak(f"peak {name}", int(meta.get(name, 0)))
            for run in [run for run in self.unfinished if run.resumes_at <= self.clock]:
                self.resume(run)
        for run in list(self.unfinished):
            self.resume(run)
        self.rig.tidy()
        audit.assert_consistent(self.rig.link)
        audit.assert_no_leak(self.rig.link)
        self.rig.link.close()
        return self.figures


def main():
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, "maxmemory 100mb")
        try:
            figures = Soak(server, run_bytes=2_000_000).go(bursts_a_day=2, runs_a_burst=50)
        finally:
            server.kill()
    print(f"rtq {rtq.__version__}, maxmemory {100 * 2**20:,}")
    for name, value in figures.items():
        print(f"{name:20}{value:>16,}")


if __name__ == "__main__":
    main()
