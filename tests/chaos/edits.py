"""The harms of run.py, done to debounced edits and to schedules."""

import itertools
import threading
import time
from collections import Counter
from functools import partial

from rtq._connections.ops import read_hash
from tests.chaos.run import HARMS, TTL, Chaos, in_background
from tests.support.audit import assert_consistent
from tests.support.waiting import until

DOCUMENTS = 5


class Edits(Chaos):
    def worker(self):
        flags = ["--concurrency", 40, "--heartbeat-ttl", TTL, "--grace", 0.1]
        return self.fleet.worker(*flags, app="tests.chaos.edits_app:app", wait=False)

    def edit(self, stopping):
        """Returns each document's last edit. An earlier call is often sent again after a newer."""
        last, sent = {}, []
        while not stopping.is_set():
            number = len(sent)
            document = number % DOCUMENTS
            index = self.fleet.handler("index", unique=f"document {document}")
            calls = [index.prepare(document, number), *sent[-2 * DOCUMENTS :][:1]]
            until(partial(self.enqueue, calls), 120)
            last[document] = number
            sent.append(calls[0])
            time.sleep(0.02)
        return last

    def run(self, rounds):
        until(lambda: self.fleet.snapshot().workers, 60)
        self.direct.schedules.put(
            "put", self.direct.handler("tick").prepare(), every=1, overlap=True
        )
        editing = in_background(self.edit, stopping := threading.Event())
        for _ in range(rounds):
            for kind in self.random.sample(HARMS, len(HARMS)):
                self.harm(kind)
        stopping.set()
        last = editing.result()
        self.direct.schedules.delete("put")
        self.direct.schedules.pause("in-code")
        until(lambda: self.unfinished() == 0, 300, 0.2)
        return self.audit_edits(last) | self.audit_ticks()

    def audit_edits(self, last):
        infos = sorted(self.direct.list(name="index"), key=lambda info: info.enqueued_at)
        for document, edit in last.items():
            own = [info for info in infos if info.args[0] == document]
            assert own[-1].args[1] == edit, "the last edit was dropped"
            assert {info.state for info in own} == {"completed"}
            for before, after in itertools.pairwise(own):
                assert before.args[1] < after.args[1], "an older edit came back"
                assert before.finished_at <= after.attempts[0].started_at, "two tasks overlapped"
        assert_consistent(self.direct._client.link)
        return {"edits": max(last.values()) + 1, "tasks for those edits": len(infos)}

    def audit_ticks(self):
        made = Counter(info.id.partition("@")[0] for info in self.direct.list(name="tick"))
        fired = self.direct._client.link.run(read_hash("metrics")).fields["default ticks fired"]
        assert made.keys() == {"in-code", "put"}
        assert int(fired) == made.total(), "a tick was fired twice, or made no task"
        return {"ticks": dict(made)}


def run(folder, rounds, seed):
    chaos = Edits(folder, seed)
    try:
        return chaos.run(rounds)
    finally:
        chaos.close()
