"""The worker's queue of writes, counted in round trips to a real Redis."""

import asyncio
from dataclasses import dataclass, field

from rtq._attempts.writes import AppendPrint, Emit
from rtq._codec import values
from rtq._worker.updates import Updates
from tests.support import writes
from tests.support.streams import said, stored_entries


class Store:
    def __init__(self, rig):
        self.rig, self.round_trips = rig, 0

    async def run(self, make_op, fatal=()):
        self.round_trips += 1
        reply = self.rig.run(make_op())
        await asyncio.sleep(0)
        return reply


@dataclass(eq=False)
class Agent:
    """Stands for an attempt."""

    claim: object
    store: Store
    answered: asyncio.Future = field(default_factory=asyncio.Future)
    emitted: int = 0
    last_update: int = 0
    heard_at: float = 0
    in_line_until: float = 0

    def answer(self, request, reply):
        if request:
            assert reply["number"] == 1
            self.answered.set_result(self.store.round_trips)


def stream_and_finish_a_step(rig, agent_count, tokens, finishing=slice(None)):
    """Returns the tasks, and the round trips until the `finishing` agents' steps were stored."""
    tasks, store = rig.add_many(agent_count), Store(rig)

    async def play():
        updates, agents = Updates(store, None), [Agent(c, store) for c in rig.claim(agent_count)]
        for number in range(tokens):
            for agent in agents:
                updates.add(agent, AppendPrint(b"%4d" % number, 4 * (number + 1)), 0)
                updates.add(agent, Emit(values.pack(number)), 0)
        for agent in agents[finishing]:
            updates.add(agent, writes.step("reply"), 1)
        writing = asyncio.create_task(updates.run())
        answers = asyncio.gather(*(each.answered for each in agents[finishing]))
        round_trips = await asyncio.wait_for(answers, 60)
        writing.cancel()
        return max(round_trips)

    return tasks, asyncio.run(play())


def test_steps_of_many_agents_do_not_wait_behind_a_write_for_each_token(real_rig):
    tasks, round_trips = stream_and_finish_a_step(real_rig, 100, 200)
    assert round_trips <= 3
    for task in (tasks[0], tasks[-1]):
        items = said(stored_entries(real_rig, task))
        assert [item for item in items if isinstance(item, int)] == [*range(200)]
        printed = b"".join(item for item in items if isinstance(item, bytes))
        assert printed == b"".join(b"%4d" % number for number in range(200))


def test_a_step_goes_ahead_of_the_tokens_of_other_agents(real_rig):
    _, round_trips = stream_and_finish_a_step(real_rig, 500, 3, finishing=slice(-1, None))
    assert round_trips == 1


def test_prints_and_values_keep_their_order_while_few_wait(real_rig):
    (task,), _ = stream_and_finish_a_step(real_rig, 1, 100)
    in_turn = [item for number in range(100) for item in (b"%4d" % number, number)]
    assert said(stored_entries(real_rig, task)) == in_turn
