"""Cancels, retries, purges and retention in any order, each begun while others are half done.

A bounded step is made tiny, so that a family of a few tasks takes many. There is no model here:
the keys must agree, no task may be stuck, and nothing may leak.
"""

import os
import random
import shutil
from contextlib import suppress

import pytest

import rtq
from rtq._connections import address, scripts
from rtq._connections.link import Link
from rtq._connections.ops import Script
from rtq._store import actions, work
from tests.support import audit, writes
from tests.support.rig import Rig

pytestmark = pytest.mark.slow

# So few that spawns find tasks, and that ids are used again.
IDS = [f"t{n}" for n in range(14)]
ACTIONS = [
    *[("cancel", ""), ("retry", ""), ("purge", "")] * 2,
    *[("cancel", "to_runs 1"), ("retry", "to_runs 1")],
    *[("retry", "from_step 1"), ("retry", "from_step 3"), ("approve", "")],
    ("retry", "choice reuse"),
]


@pytest.fixture
def _tiny_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(scripts, "LUA", shutil.copytree(scripts.LUA, tmp_path / "lua"))
    file = scripts.LUA / "storage/transaction.lua"
    assert "SLICE = 64" in file.read_text()
    file.write_text(file.read_text().replace("SLICE = 64", "SLICE = 2"))
    scripts.library.cache_clear()
    yield
    scripts.library.cache_clear()


class Meddler:
    def __init__(self, rig, seed):
        self.rig, self.random, self.claims = rig, random.Random(seed), []

    def stored(self):
        return sorted(key.removeprefix("task:") for key in audit.keys(self.rig.link, "task:*"))

    def any_id(self):
        return self.random.choice(self.stored() or IDS)

    def call(self):
        choice, id = self.random.choice, self.random.choice(IDS)
        return self.rig.job.using(
            id=id,
            after=sorted({self.any_id() for _ in range(choice([0, 0, 0, 1, 3]))} - {id}),
            on_parent_failure=choice(["fail", "run"]),
            unique=choice([*[None] * 9, "key"]),
            max_failures=1,
        ).prepare()

    def enqueue(self):
        self.rig.app.enqueue_many([self.call()])

    def claim(self):
        self.claims += self.rig.exchange(2).claims

    def deploy(self):
        self.rig.join(build=self.random.choice("abc"))

    def any_write(self):
        n = self.random.randrange(6)
        others = [
            writes.wait_for(f"wait{n}", IDS[n : n + 2], spare=n % 2),
            writes.receive(f"receive{n}", "go"),
            writes.ask(f"ask{n}"),
            writes.forget(f"receive{n}", f"spawn{n}"),
        ]
        return self.random.choice([writes.spawn(f"spawn{n}", self.call())] * 4 + others)

    def write(self):
        if self.claims:
            claim = self.random.choice(self.claims)
            writes.send(self.rig, claim, *(self.any_write() for _ in range(3)))

    def end(self):
        if not self.claims:
            return
        rig, choose = self.rig, self.random.randrange
        claim, way = self.claims.pop(choose(len(self.claims))), choose(4)
        if way == 0:
            rig.complete(claim, then=[self.call() for _ in range(choose(3))])
        elif way == 1:
            spawned = [
                s.result for s in rig.app.get(claim.id.decode()).steps() if s.kind == "spawn"
            ]
            rig.fail(claim, fatal=1, subtask=self.random.choice([None, *spawned]))
        elif way == 2:
            rig.hold(claim, self.random.choice("cd") * 12)
        else:
            rig.end(claim, writes.suspension())

    def act(self):
        def first_call_only():
            action, options = self.random.choice(ACTIONS)
            yield Script("act", [os.urandom(8).hex(), action, "", options, self.any_id()])

        self.rig.run(first_call_only())

    def signal(self):
        self.rig.app.get(self.any_id()).send("go")

    def let_some_expire(self):
        self.rig.advance(self.random.choice([2, 31]) * 86_400)
        self.rig.run(work.tidy())

    def squeeze(self):
        self.rig.retention(size=self.random.choice(["1B", "4KB", "1GiB"]))
        self.rig.join()
        self.rig.advance(self.random.choice([1, 400]))
        self.rig.run(work.tidy())

    def settle(self):
        self.rig.tidy()
        audit.assert_consistent(self.rig.link)
        for entry in audit.members(self.rig.link, "index:blocked"):
            assert audit.keys(self.rig.link, f"awaited:{entry.split()[1]}"), "it waits for nothing"

    def meddle(self):
        moves = {self.enqueue: 6, self.claim: 15, self.write: 25, self.end: 15, self.act: 33}
        moves |= {self.signal: 2, self.let_some_expire: 3, self.settle: 1, self.deploy: 3}
        moves |= {self.squeeze: 3}
        for move in self.random.choices(list(moves), moves.values(), k=90):
            with suppress(rtq.TaskNotFound, rtq.InvalidState):
                move()
        self.settle()
        self.rig.run(actions.cancel(self.stored()))
        audit.assert_no_leak(self.rig.link)


@pytest.mark.usefixtures("_tiny_steps")
def test_actions_that_overlap_leave_nothing_stuck_or_behind(server):
    link = Link(address.parse(server.url), "default")
    for seed in range(int(os.environ.get("MODEL_EXAMPLES", "60"))):
        print("seed", seed)
        server.client.flushall()
        Meddler(Rig(link), seed).meddle()
    link.close()
