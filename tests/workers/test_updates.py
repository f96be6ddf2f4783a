"""The worker's queue of writes, counted in round trips to a real Redis."""

import asyncio
from dataclasses import dataclass, field

from rtq._core import values
from rtq._worker.updates import Updates
from tests.support import writes
from tests.support.streams import said, stored_entries


class Store:
    def __init__(self, rig):
        self.rig, self.round_trips = rig, 0

    async def run(self, make_op, fatal=()):
        self.round_trips += 1
        return self.rig.run(make_op())


@dataclass(eq=False)
class Agent:
    """Stands for an attempt and its runner."""

    claim: object
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    emitted: int = 0
    last_update: int = 0
    heard_at: float = 0

    @property
    def runner(self):
        return self

    def answer(self, request, reply):
        assert reply["number"] == 1
        self.answered.set()


def stream_and_finish_a_step(rig, agent_count, tokens):
    """Returns the tasks, and the round trips until every step was stored."""
    tasks, store = rig.add_many(agent_count), Store(rig)

    async def play():
        updates, agents = Updates(store, None), [*map(Agent, rig.claim(agent_count))]
        for number in range(tokens):
            for agent in agents:
                updates.add(agent, "print", b"%4d" % number, 4 * (number + 1), (), 0)
                updates.add(agent, "emit", values.pack(number), 0, (), 0)
        kind, value, more = writes.step("reply")
        for agent in agents:
            updates.add(agent, kind, value, 0, more, 1)
        writing = asyncio.create_task(updates.run())
        await asyncio.wait_for(asyncio.gather(*(each.answered.wait() for each in agents)), 60)
        writing.cancel()

    asyncio.run(play())
    return tasks, store.round_trips


def test_steps_of_many_agents_do_not_wait_behind_a_write_for_each_token(real_rig):
    tasks, round_trips = stream_and_finish_a_step(real_rig, 100, 200)
    assert round_trips <= 5
    for task in (tasks[0], tasks[-1]):
        items = said(stored_entries(real_rig, task))
        assert [item for item in items if isinstance(item, int)] == [*range(200)]
        printed = b"".join(item for item in items if isinstance(item, bytes))
        assert printed == b"".join(b"%4d" % number for number in range(200))


def test_prints_and_values_keep_their_order_while_few_wait(real_rig):
    (task,), _ = stream_and_finish_a_step(real_rig, 1, 100)
    in_turn = [item for number in range(100) for item in (b"%4d" % number, number)]
    assert said(stored_entries(real_rig, task)) == in_turn
