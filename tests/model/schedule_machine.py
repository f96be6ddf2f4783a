"""Schedules that are put, paused and deleted while slow workers are firing them."""

from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from rtq._declarations.schedules import tick_id
from rtq._store import fleet, ticks
from tests.model.machine import empty_rig
from tests.support import audit

STEP = 600
name = st.sampled_from(["a", "a", "b"])
every = st.sampled_from([STEP, 2 * STEP])


@dataclass
class Put:
    every: int
    overlap: bool
    value: int
    last_tick: int
    paused: bool = False
    last_task: str | None = None


def send(request):
    return (yield request)


class ScheduleMachine(RuleBasedStateMachine):
    STEPS = 25

    def __init__(self, server):
        super().__init__()
        self.rig = rig = empty_rig(server)
        # Half way between two ticks, so that the real time that passes decides nothing.
        rig.advance(1.5 * STEP - rig.now() / 1000 % STEP)
        self.now = rig.now() // 1000
        self.puts, self.tasks, self.unfinished, self.values = {}, {}, set(), 0
        self.late = None
        """A slow worker's request to fire, and the tick of each schedule that it still may."""

    def teardown(self):
        self.rig.link.close()

    def due(self):
        latest = {name: self.now - self.now % each.every for name, each in self.puts.items()}
        return {
            name: tick
            for name, tick in latest.items()
            if tick > self.puts[name].last_tick and not self.puts[name].paused
        }

    def changed(self, name):
        if self.late:
            self.late[1].pop(name, None)

    def fired(self, due):
        for name, tick in dict(due).items():
            put, id = self.puts[name], tick_id(name, tick * 1000)
            put.last_tick = tick
            self.changed(name)
            if put.overlap or put.last_task not in self.unfinished:
                put.last_task, self.tasks[id] = id, [put.value]
                self.unfinished.add(id)

    @initialize()
    def begin(self):
        self.put("a", STEP, overlap=False)

    @rule(name=name, every=every, overlap=st.booleans())
    def put(self, name, every, overlap):
        self.values += 1
        call = self.rig.job.prepare(self.values)
        self.rig.app.schedules.put(name, call, every=every, overlap=overlap)
        new = Put(every, overlap, self.values, self.now)
        if old := self.puts.get(name):
            new.paused, new.last_task = old.paused, old.last_task
            new.last_tick = old.last_tick if old.every == every else self.now
        self.puts[name] = new
        self.changed(name)

    @rule(name=name, steps=st.integers(1, 2))
    def put_again_later(self, name, steps):
        if old := self.puts.get(name):
            self.advance(steps, worker=None)
            self.put(name, old.every, old.overlap)

    @rule(name=name, action=st.sampled_from(["pause", "pause", "resume", "resume", "delete"]))
    def change(self, name, action):
        if not (put := self.puts.get(name)):
            return
        getattr(self.rig.app.schedules, action)(name)
        if action == "delete":
            del self.puts[name]
        elif put.paused == (action == "pause"):
            return
        elif action == "pause":
            put.paused = True
        else:
            put.paused, put.last_tick = False, self.now
        self.changed(name)

    @rule(steps=st.integers(1, 3), worker=st.sampled_from([None, "quick", "quick", "slow"]))
    def advance(self, steps, worker):
        self.now += steps * STEP
        self.rig.advance(steps * STEP)
        if worker == "quick":
            self.fire()
        elif worker and self.due():
            firing = ticks.fire_slice()
            self.late = firing.send(self.rig.run(send(next(firing)))), self.due()

    @rule()
    def fire(self):
        self.rig.fire()
        self.fired(self.due())

    @precondition(lambda self: self.late)
    @rule()
    def fire_late_or_again(self):
        self.rig.run(send(self.late[0]))
        self.fired(self.late[1])

    @rule()
    def run_the_tasks(self):
        self.rig.drain()
        self.unfinished.clear()

    @invariant()
    def each_tick_has_made_one_task(self):
        assert {info.id: info.args for info in self.rig.app.list()} == self.tasks
        assert sum(self.rig.run(fleet.snapshot()).overdue_schedules.values()) == len(self.due())
        listed = {it.id: (it.overdue, it.last_task) for it in self.rig.app.schedules.list()}
        assert listed == {id: (id in self.due(), put.last_task) for id, put in self.puts.items()}
        audit.assert_schedules_match(self.rig.link, audit.keys(self.rig.link))


MUTATIONS = {
    "a slow worker fires an old call": (
        "entry_points/fire_schedules",
        "schedule.revision == revision",
        "true",
    ),
    "a tick is not remembered": ("entry_points/fire_schedules", "schedule.last_tick = tick", ""),
    "ticks overlap": ("transitions/run_schedule", 'return "unfinished"', ""),
    "a put ends a pause": ("entry_points/put_schedule", "= old.paused,", "= nil,"),
    "a put forgets the last task": ("entry_points/put_schedule", ", old.last_task", ", nil"),
    "a put drops a due tick": (
        "entry_points/put_schedule",
        "old.timetable == schedule.timetable",
        "false",
    ),
    "a resume makes up for ticks": ("entry_points/change_schedule", "options.since or tx.now", "0"),
    "a paused schedule stays due": (
        "entry_points/change_schedule",
        "ticks.unlist(id, schedule)",
        "",
    ),
}
