"""`ctx.parents` is a dict, though a wide one is read only as it is used."""

import copy
import dataclasses
import pickle

import pytest

import rtq
from rtq._api.parents import parents_of
from rtq._store import attempt_context
from tests.support.rig import ids

WIDTH = 150


class Reader:
    """What a handler would be given for a task, and what that goes on to read."""

    def __init__(self, rig, task):
        self._rig, self.questions = rig, []
        (context,) = rig.run(attempt_context.read([task.id]))
        self.parents = parents_of(task.id, context, self._read, rig.app._registry)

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
    assert [len(each.result) for each in reversed(reader.parents.values())] == [1_000_000] * 20
    assert reader.questions.count("tasks") <= 8


USES = {
    "dict": dict,
    "unpack": lambda d: {**d},
    "copy": lambda d: d.copy(),
    "copy.copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda d: pickle.loads(pickle.dumps(d)),
    "or": lambda d: d | {"a": 1},
    "ror": lambda d: {"a": 1} | d,
    "update": lambda d: (d.update(a=1), d["a"], d.get("a"), len(d)),
    "set": lambda d: (d.__setitem__(next(iter(d)), 7), list(d.values())[:2]),
    "items": lambda d: list(d.items()),
    "reversed values": lambda d: list(reversed(d.values())),
    "reversed items": lambda d: list(reversed(d.items())),
    "get": lambda d: (d.get(next(iter(d))), d.get("a"), d.get("a", 1)),
    "pop": lambda d: (d.pop(next(iter(d))), d.pop("a", 0), len(d)),
    "popitem": lambda d: (d.popitem(), len(d)),
    "setdefault": lambda d: (d.setdefault(next(iter(d))), d.setdefault("a", 2)),
    "match": lambda d: isinstance(d, dict) and bool(d),
    "equal": lambda d: (d == dict(d), dict(d) == d, d != {}, d == 1),
}


def test_it_behaves_as_a_dict(real_rig, tasks):
    join, infos = real_rig.add(after=tasks), {task.id: task.info() for task in tasks}
    for name, use in USES.items():
        assert use(Reader(real_rig, join).parents) == use(dict(infos)), name
    with pytest.raises(KeyError):
        Reader(real_rig, join).parents["nobody"]


def test_a_parent_that_is_a_wide_join_reads_its_own_parents_on_demand(real_rig, tasks):
    join = real_rig.add(after=tasks)
    real_rig.complete(real_rig.one(join))
    reader = Reader(real_rig, real_rig.add(after=join))
    (parent,) = reader.parents.values()
    assert (isinstance(parent, rtq.TaskInfo), reader.questions) == (True, [])
    assert (parent.parents, reader.questions) == (ids(tasks), ["parent_ids"])
    assert parent == pickle.loads(pickle.dumps(parent)) == join.info()
    assert dataclasses.replace(parent, result=1).parents == ids(tasks)
