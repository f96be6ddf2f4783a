"""`ctx.parents` is a read-only mapping, and a wide one is read only as it is used."""

import dataclasses
import pickle

import pytest

import rtq
from rtq._api.parents import Parents
from rtq._store import attempt_context
from tests.support.rig import ids

WIDTH = 150


class Reader:
    """What a handler would be given for a task, and what that goes on to read."""

    def __init__(self, rig, task):
        self._rig, self.questions = rig, []
        (context,) = rig.run(attempt_context.read([task.id]))
        self.parents = Parents(task.id, context, self._read, rig.app._client)

    def _read(self, message):
        self.questions.append(message.kind)
        return self._rig.run(attempt_context.answer(message))


def completed(rig, count, result=None):
    tasks = rig.add_many(count)
    for claim in rig.claim(count):
        rig.complete(claim, result)
    return tasks


@pytest.fixture
def tasks(real_rig):
    return completed(real_rig, WIDTH, "done")


@pytest.fixture
def reader(real_rig, tasks):
    return Reader(real_rig, real_rig.add(after=tasks))


def test_keys_cost_no_task_and_values_a_page_each(reader, tasks):
    parents = reader.parents
    assert (len(parents), list(parents), tasks[-1].id in parents) == (WIDTH, ids(tasks), True)
    assert reader.questions == ["parent_ids"]
    assert [parent.result for parent in parents.values()] == ["done"] * WIDTH
    assert reader.questions.count("tasks") == 3


@pytest.mark.parametrize("order", [list, reversed], ids=["forwards", "backwards"])
def test_a_walk_in_either_direction_reads_each_page_once(reader, order):
    assert [reader.parents[id].id for id in order(reader.parents)] == list(order(reader.parents))
    assert reader.questions.count("tasks") == 3


def test_a_few_large_parents_are_read_on_demand_too(real_rig):
    tasks = completed(real_rig, 20, "x" * 1_000_000)
    reader = Reader(real_rig, real_rig.add(after=tasks))
    assert reader.questions == ["parent_ids"]
    assert [len(reader.parents[id].result) for id in reversed(reader.parents)] == [1_000_000] * 20
    assert reader.questions.count("tasks") <= 8


@pytest.mark.parametrize("count", [0, 2, WIDTH])
def test_few_or_many_they_are_a_read_only_mapping(real_rig, count):
    tasks = completed(real_rig, count)
    parents = Reader(real_rig, real_rig.add(after=tasks)).parents
    assert parents == dict(parents) == {task.id: task.info() for task in tasks}
    assert parents.get("nobody") is None
    with pytest.raises(TypeError):
        parents["nobody"] = 1


def test_a_parent_that_is_a_wide_join_reads_its_own_parents_on_demand(real_rig, tasks):
    join = real_rig.add(after=tasks)
    real_rig.complete(real_rig.one(join))
    reader = Reader(real_rig, real_rig.add(after=join))
    (parent,) = reader.parents.values()
    assert (isinstance(parent, rtq.TaskInfo), reader.questions) == (True, [])
    assert (parent.parents, reader.questions) == (ids(tasks), ["parent_ids"])
    assert parent == pickle.loads(pickle.dumps(parent)) == join.info()
    assert dataclasses.replace(parent, result=1).parents == ids(tasks)
