"""Part of the chaos run: trips are booked, paid for and cancelled, under the same harms."""

import random
import threading
import time
from functools import partial

from tests.chaos.director import insist
from tests.chaos.run import HARMS, TTL, Chaos, in_background
from tests.chaos.trip_audit import audit_trips
from tests.support.waiting import until

WAVE = 12


class Trips(Chaos):
    def worker(self):
        flags = ["--concurrency", 40, "--heartbeat-ttl", TTL, "--grace", 0.5]
        return self.fleet.worker(*flags, app="tests.chaos.travel:app", wait=False)

    def produce(self, stopping):
        choose = random.Random(self.seed)
        while not stopping.is_set():
            names = ["sync_trip", *["trip"] * (WAVE - 1)]
            calls = [self.fleet.handler(name).prepare(choose.random() < 0.3) for name in names]
            trips = insist(partial(self.fleet.app.enqueue_many, calls))
            for trip in choose.sample(trips, WAVE // 4):
                time.sleep(choose.uniform(0, 0.4))
                insist(trip.cancel)

    def run(self, rounds):
        self.workers[0].says(" is ready")
        stopping = threading.Event()
        producing = in_background(self.produce, stopping)
        for _ in range(rounds):
            for kind in self.random.sample(HARMS, len(HARMS)):
                if kind != "outage":  # These handlers use no resource.
                    self.harm(kind)
        stopping.set()
        producing.result()
        until(lambda: self.unfinished() == 0, 300, 0.2)
        return audit_trips(self.direct, self.fleet.folder / "ledger")


def run(folder, rounds, seed):
    trips = Trips(folder, seed)
    try:
        return trips.run(rounds)
    finally:
        trips.close()
