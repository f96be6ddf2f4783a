"""Conversations under the harms of run.py, each with a reader that resumes from its cursor."""

import asyncio
import itertools
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import rtq
from rtq._operator.tasks.sequences import still_counting
from tests.chaos.director import insist
from tests.chaos.run import HARMS, TTL, Chaos, in_background
from tests.support.audit import assert_consistent
from tests.support.waiting import until

KEYS = [f"chat:{n}" for n in range(12)]
KINDS = {"plain": 14, "sleeps": 2, "flaky": 2, "doomed": 1}


class Conversations(Chaos):
    def worker(self):
        flags = ["--heartbeat-ttl", TTL, "--grace", 0.5, "--log-level", "error"]
        return self.fleet.worker(*flags, app="tests.chaos.chat:app", wait=False)

    def say(self, key, id, kind="plain", **options):
        handler = self.fleet.handler("reply", sequence=key, id=id, max_failures=20, **options)
        insist(partial(handler.enqueue, kind))
        self.said[key].append(id)

    def talk(self, stopping):
        choose = random.Random(self.seed)
        for number in itertools.count():
            key, (kind,) = choose.choice(KEYS), choose.choices(list(KINDS), KINDS.values())
            if_busy = "interrupt" if choose.random() < 0.06 else "queue"
            self.say(key, f"m{number}", kind, if_busy=if_busy, priority=choose.randrange(3))
            if choose.random() < 0.05:
                insist(self.fleet.app.get(choose.choice(self.said[key][-4:])).cancel)
            time.sleep(choose.uniform(0, 0.08))
            if stopping.is_set():
                break
        for key in KEYS:
            self.say(key, f"last of {key}".replace(" ", "-"))

    async def listen(self, key):
        heard = []
        while True:
            with suppress(rtq.Unavailable):
                after = heard[-1].cursor if heard else None
                async for entry in self.fleet.app.sequence(key).astream(after):
                    heard.append(entry)
                    if entry.kind == "end" and entry.task.startswith("last"):
                        return heard
                    if len(heard) % 25 == 0:  # As when a browser reconnects.
                        break

    async def listen_to_all(self):
        return await asyncio.gather(*map(self.listen, KEYS))

    def run(self, rounds):
        self.said, stopping = {key: [] for key in KEYS}, threading.Event()
        talking = in_background(self.talk, stopping)
        listening = in_background(asyncio.run, self.listen_to_all())
        until(lambda: self.direct.counts()["completed"], 60)
        for _ in range(rounds):
            for kind in self.random.sample([*filter("outage".__ne__, HARMS)], len(HARMS) - 1):
                self.harm(kind)
        stopping.set()
        talking.result()
        until(lambda: self.unfinished() == 0, 300, 0.2)
        infos = {info.id: info for info in self.direct.list()}
        for key, heard in zip(KEYS, listening.result(120), strict=True):
            turns = [infos[id] for id in self.said[key]]
            check_turns(turns, self.direct.sequence(key).info().state)
            check_stream(turns, heard, list(self.direct.sequence(key).stream(follow=False)))
        assert_consistent(self.direct._client.link)
        outcomes = Counter(each.outcome for info in infos.values() for each in info.attempts)
        return {
            "messages": dict(Counter(info.state for info in infos.values())),
            "messages' attempts": dict(outcomes),
        }


def check_turns(turns, state):
    assert state == [info.id for info in turns if info.state == "completed"], "the state is wrong"
    attempts = [each for info in turns for each in info.attempts]
    for earlier, later in itertools.pairwise(attempts):
        assert earlier.ended_at <= later.started_at, f"{earlier} overlaps or follows {later}"
    missed = []
    for info in turns:
        if info.state == "completed":
            assert info.result == missed[-100:], f"{info.id} missed {missed}"
        missed = [] if info.state == "completed" else [*missed, info.id]


def check_stream(turns, heard, stored):
    assert [each.cursor for each in heard] == [each.cursor for each in stored][: len(heard)]
    emitted = [each for each in still_counting(heard) if each.kind == "emit"]
    for id in (info.id for info in turns if info.state == "completed"):
        words = [each.value.split()[1] for each in emitted if each.task == id]
        assert words == ["begins", "one", "two", "three"], f"{id} shows {words}"


def run(folder, rounds, seed):
    chaos = Conversations(folder, seed)
    try:
        return chaos.run(rounds)
    finally:
        chaos.close()
