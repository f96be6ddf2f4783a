"""What the console's pages cost, at two sizes: python -m benchmarks.console [SIZE...]

It plays the workers itself, so that a million tasks take a minute or two to prepare.
"""

import http.client
import itertools
import json
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import redis

from benchmarks.scale.site import Site, site, wait_until
from benchmarks.server import Reading, free_port
from rtq._attempts.reports import Report, failure_report
from rtq._attempts.writes import Emit, WaitForAnswer
from rtq._calls.calls import lines
from rtq._codec import values
from rtq._store import work
from tests.support import writes
from tests.support.rig import Rig

SIZES = (10_000, 1_000_000)
QUEUES, REPEATS, OPEN_SECONDS = 200, 15, 20
CAUSES = ("TimeoutError: page {n}", "KeyError: 'total'", "ValueError: row {n} is empty")
TRACEBACK = '  File "tasks.py", line 12, in job\n    return parse(page)\n' * 20

PAGES = {
    "Overview": "/",
    "Queues": "/queues",
    "Tasks": "/tasks",
    "Failed tasks": "/tasks?state=failed",
    "A piece of a search in arguments": "/tasks?text=needle",
    "A piece of a search in errors": "/tasks?error=needle",
    "A piece of a search by handler": "/tasks?handler=needle",
    "A piece of a bulk count": "/bulk?verb=retry",
    "The long task": "/task?id=long",
    "The wide run": "/run?id=wide",
    "Its join": "/task?id=join",
    "Resources": "/resources",
    "Events": "/events",
}
# How often the script refreshes each, in seconds.
LEFT_OPEN = {"Overview": 2, "Tasks": 2, "The long task": 1, "The wide run": 2}


def _finish(rig: Rig, count: int, report) -> None:
    numbers = itertools.count()
    for start in range(0, count, 64):
        rig.app.enqueue_many(
            rig.job.prepare(f"https://example.com/{n}", depth=2)
            for n in range(start, min(start + 64, count))
        )
        rig.exchange(ended=[(claim, report(next(numbers))) for claim in rig.claim(64)])


def _long_task(rig: Rig, steps: int) -> None:
    rig.add(id="long", max_steps=steps + 1)
    claim = rig.one()
    for start in range(0, steps, 100):
        numbers = range(start, min(start + 100, steps))
        writes.send(rig, claim, *(writes.step(f"turn-{n}", "word " * 200, 0.01) for n in numbers))
        for n in numbers:
            rig.write(claim, Emit(values.pack(f"token {n}"), 1, n + 1))
    asking = lines({"kind": "ask", "name": json.dumps("Publish?")})
    writes.send(rig, claim, WaitForAnswer("ask", asking))
    rig.end(claim, writes.suspension("ask"))


def _wide_run(rig: Rig, width: int) -> None:
    rig.add(id="wide", max_followups=width + 1)
    parts = [rig.other.using(queue="wide").prepare(n) for n in range(width)]
    rig.complete(rig.one(), then=[*parts, rig.job.using(id="join", after=parts).prepare()])
    while rig.exchange().next_in == 0:
        pass


def prepare(at: Site, size: int) -> None:
    """Half are completed and a tenth failed. A twentieth are one run, and the rest wait."""
    rig = Rig(at.app._client.link, lease=86_400)
    rig.job = rig.app.task(name="fetch", backoff=0)(lambda *args, **kwargs: None)
    rig.join()
    _finish(rig, size // 2, lambda n: Report("completed", values.pack(n)))
    _finish(
        rig,
        size // 10,
        lambda n: failure_report("error", CAUSES[n % 3].format(n=n), TRACEBACK, fatal=1),
    )
    _long_task(rig, size // 100)
    _wide_run(rig, size // 20)
    at.fill(size // 100, approval=True)
    left = size - sum(at.app.counts().values())
    for number in range(QUEUES):
        at.fill(left // QUEUES + (number < left % QUEUES), queue=f"queue-{number}")
    rig.run(work.leave("w"))


class Browser:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        self._headers: dict[str, str] = {}
        self._headers["Cookie"] = self.get("/?token=bench").getheader("Set-Cookie").split(";")[0]

    def get(self, path: str, **headers: str) -> http.client.HTTPResponse:
        self._connection.request("GET", path, headers=self._headers | headers)
        response = self._connection.getresponse()
        response.read()
        if response.status >= 400:
            raise RuntimeError(f"{path} answered {response.status}")
        return response


@contextmanager
def console(at: Site) -> Iterator[Browser]:
    port, found = free_port(), []
    at.environment["RTQ_WEB_TOKEN"] = "bench"

    def connect() -> list[Browser]:
        try:
            found.append(Browser(port))
        except ConnectionError:
            return []
        return found

    with at.running("web", "--listen", f"127.0.0.1:{port}"):
        wait_until(connect, "the console")
        yield found[0]


def page_cost(browser: Browser, server: redis.Redis, path: str) -> str:
    browser.get(path)
    times, before = [], Reading.take(server)
    for _ in range(REPEATS):
        began = time.perf_counter()
        browser.get(path)
        times.append(1000 * (time.perf_counter() - began))
    after = Reading.take(server)
    cpu_ms, commands = 1000 * (after.cpu - before.cpu), after.commands - before.commands
    return f"{statistics.median(times):.0f} | {cpu_ms / REPEATS:.1f} | {commands // REPEATS:,}"


def open_cost(browser: Browser, server: redis.Redis, path: str, every: float) -> str:
    before = Reading.take(server)
    while time.perf_counter() < before.clock + OPEN_SECONDS:
        browser.get(path, **{"Rtq-Refresh": "1"})
        if path.startswith("/task?"):
            browser.get(f"/stream?id=long&after={2**33}")
        time.sleep(every)
    after = Reading.take(server)
    seconds = after.clock - before.clock
    rate = (after.commands - before.commands) / seconds
    return f"{(after.cpu - before.cpu) / seconds:.2%} | {rate:,.0f}"


def measure(size: int) -> None:
    with site() as at:
        prepare(at, size)
        server = redis.Redis.from_url(at.url, protocol=2)
        print(f"\n{size:,} tasks: {at.app.counts()}")
        with console(at) as browser:
            print("| Page | ms | ms of Redis | Commands |")
            for name, path in PAGES.items():
                print(f"| {name} | {page_cost(browser, server, path)} |", flush=True)
            print("| Left open | Of Redis's core | Commands a second |")
            for name, every in LEFT_OPEN.items():
                print(f"| {name} | {open_cost(browser, server, PAGES[name], every)} |", flush=True)


if __name__ == "__main__":
    for each in map(int, sys.argv[1:] or SIZES):
        measure(each)
