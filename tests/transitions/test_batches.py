"""However a batch is written, it stores what its calls would have stored one at a time."""

import pytest

from rtq._store.sandbox_link import MemoryLink
from tests.support import audit
from tests.support.rig import Rig, ids

TIMES = {"enqueued_at", "not_before"}


def stored(link):
    def read(key):
        kind = key.partition(":")[0]
        if kind in ("lane", "route"):
            return audit.ask(link, "ZRANGE", link.prefix + key, "0", "-1", "WITHSCORES")
        if kind in ("task", "counts", "metrics"):
            return {name: name in TIMES or v for name, v in audit.fields(link, key).items()}
        return audit.ask(link, "GET", link.prefix + key) if kind == "payload" else None

    return {key: read(key) for key in audit.keys(link)}


@pytest.fixture
def compare(rig):
    """Enqueue each batch whole on the rig, and call by call on a twin."""
    twin = Rig(MemoryLink("twin"))

    def compare(*batches):
        for calls in batches:
            singly = [twin.app.enqueue_many([call])[0] for call in calls]
            assert ids(rig.app.enqueue_many(calls)) == ids(singly)
            assert stored(rig.link) == stored(twin.link)

    yield compare
    twin.link.close()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"priority": -3, "needs": ["llm", "db"], "queue": "slow"},
        {"max_failures": 1, "timeout": "2h", "stall_timeout": 5, "budget": 0.5, "max_followups": 2},
        {"delay": 0},
        {"delay": "1h"},
        {"approval": True},
        {"unique": "key"},
        {"after": "parent"},
    ],
    ids=" ".join,
)
def test_calls_with_the_same_options(rig, compare, options):
    handler = rig.job.using(**options)
    first, second = ([handler.prepare(n) for n in range(size)] for size in (2, 5))
    compare([rig.job.using(id="parent").prepare()], first, second, first)


@pytest.mark.parametrize(
    "odd",
    [{"id": "old"}, {"id": "a"}, {"id": "b"}, {"priority": 1}, {"timeout": 5}, {"after": "a"}],
    ids=str,
)
def test_one_call_unlike_the_others(rig, compare, odd):
    a, b, c = (rig.job.using(id=id).prepare(id) for id in "abc")
    compare([rig.job.using(id="old").prepare()], [a, b, rig.job.using(**odd).prepare("odd"), c])


def test_a_batch_of_several_steps_runs_in_order_and_each_task_with_its_own_arguments(rig):
    tasks = rig.app.enqueue_many([rig.job.prepare(n) for n in range(257)])
    assert [task.info().args for task in tasks[::16]] == [[n] for n in range(0, 257, 16)]
    assert ids(rig.claim(300)) == ids(tasks)
