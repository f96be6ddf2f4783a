"""Release 1.1, as it really was, knows nothing of holds, and acts on held tasks all the same."""

import os
import subprocess
import sys
import textwrap

import pytest

from rtq._store import actions, holds
from tests.support import audit, writes
from tests.support.rig import ids, waits

PREAMBLE = """\
import rtq, sys
from rtq._store import actions, address, work
from rtq._store.link import Link
from tests.support.rig import Rig
assert rtq.__version__ == "1.1.0"
class OldRig(Rig):
    def join(self, worker="old", *args):
        super().join("old")
rig = OldRig(Link(address.parse(sys.argv[1]), "default"))
ids = sys.argv[2:]
"""


@pytest.fixture
def old(release_1_1, server):
    """Call it to run code in release 1.1, which has a `rig` with the worker "old", and `ids`."""

    def run(code, tasks):
        argv = [sys.executable, "-c", PREAMBLE + textwrap.dedent(code), server.url, *ids(tasks)]
        subprocess.run(
            argv, cwd=release_1_1, env=os.environ | {"PYTHONPATH": str(release_1_1)}, check=True
        )

    return run


@pytest.fixture
def rig(real_rig):
    yield real_rig
    audit.assert_consistent(real_rig.link)
    audit.assert_no_leak(real_rig.link)
    real_rig.link.close()


def hold(rig, count):
    tasks = rig.add_many(count)
    for claim in rig.claim(count):
        writes.send(rig, claim, writes.receive("r", "go"))
        rig.hold(claim)
    return tasks


def test_it_reads_and_signals_a_held_task_but_never_runs_it(rig, old):
    (task,) = hold(rig, 1)
    code = """
        task = rig.app.get(ids[0])
        task.send("go")
        assert (task.info().state, task.info().attempts[0].outcome) == ("pending", "held")
        assert rig.claim(worker="old") == []  # Going idle, it rewrites the namespace's flags.
        rig.tidy()
        """
    old(code, [task])
    assert (waits(task), task.info().unread_signals) == ([("fix", "c" * 12)], 1)
    rig.join(build="fix")
    assert rig.drain() == [task.id]


@pytest.mark.slow
@pytest.mark.parametrize("found_by", ["tidy", "trial"])
def test_what_it_leaves_of_a_held_task_is_cleared_away(rig, old, found_by):
    *tasks, untouched = hold(rig, 150)
    code = """
        assert not rig.run(actions.cancel(ids))
        assert not rig.run(actions.purge(ids[:50]))
        assert not rig.run(actions.retry(ids[50:60]))
        for claim in rig.claim(worker="old"):
            rig.complete(claim)
        """
    old(code, tasks)
    if found_by == "tidy":
        rig.tidy()
        assert [(c.count, c.sample) for c in rig.run(holds.causes()).shown] == [(1, untouched.id)]
    else:
        rig.join(build="fix")
        assert rig.drain() == [untouched.id]
    assert rig.events("record_lost") == []


def test_a_cause_empties_when_it_completes_a_task_that_a_person_retried(rig, old):
    tasks = hold(rig, 1)
    rig.run(actions.retry(ids(tasks)))
    old('rig.complete(*rig.claim(worker="old"))', tasks)
    rig.tidy()
    hold(rig, 1)
    assert len(rig.events("tasks_held")) == 2
