"""Real `rtq` processes."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

import rtq
from rtq._store import fleet as store
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
HANDLERS = "tests.support.handlers:app"


class Process(subprocess.Popen):
    def __init__(self, argv, log, **options):
        self._log = log
        with log.open("w") as file:
            super().__init__(argv, stdout=file, stderr=file, stdin=subprocess.DEVNULL, **options)

    @property
    def log(self):
        return self._log.read_text()

    def says(self, words):
        until(lambda: self.poll() is not None or words in self.log)
        assert words in self.log

    def stop(self):
        self.terminate()
        return self.wait(40)


class Fleet:
    """Starts processes on one namespace, and kills those that are left."""

    def __init__(self, url, folder, namespace="default"):
        self.url, self.folder = url, folder
        self.app = rtq.App(url, namespace=namespace)
        self.env = {"RTQ_URL": url, "RTQ_NAMESPACE": namespace, "LEDGER": str(folder / "ledger")}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.processes = []

    def start(self, *args, env=(), cwd=ROOT, python=("-m", "rtq")):
        log = self.folder / f"{self.app.namespace}-{len(self.processes)}.log"
        argv, env = [sys.executable, *python, *map(str, args)], os.environ | self.env | dict(env)
        self.processes.append(Process(argv, log, env=env, cwd=cwd))
        return self.processes[-1]

    def worker(self, *args, app=HANDLERS, wait=True, **options):
        process = self.start("worker", *filter(None, [app]), *args, **options)
        if wait:
            process.says(" is ready")
        return process

    def task(self, name, *args, **options):
        return self.handler(name, **options).enqueue(*args)

    def tasks(self, count, name, *args, **options):
        handler = self.handler(name, **options)
        return self.app.enqueue_many([handler.prepare(*args) for _ in range(count)])

    def handler(self, name, **options):
        return self.app.handler(name).using(**{"queue": "default", "backoff": 0} | options)

    def ledger(self, what="start", task=None):
        """What handlers have noted outside Redis, as lists of words after `what`."""
        path = self.folder / "ledger"
        lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        return [w[1:] for w in lines if w[0] == what and (task is None or w[1] == task.id)]

    def started(self, task, times=1):
        """Wait for the task's start, and return the pid that it runs in."""
        return int(until(lambda: self.ledger("start", task)[times - 1 :])[0][2])

    def flag(self, name, up=True):
        (self.folder / name).touch() if up else (self.folder / name).unlink()

    def snapshot(self):
        return self.app._client.link.run(store.snapshot())

    def events(self, kind):
        return [e for e in self.app._client.link.run(store.events(None, 10_000)) if e.kind == kind]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
            print(f"--- {' '.join(process.args[2:])}\n{process.log[-5000:]}")
        self.app._client.link.close()


def state_of(pid):
    """A process's status, such as "zombie"; None if it is gone."""
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status()


def is_running(pid):
    return state_of(pid) not in (None, "zombie")


def children_of(pid):
    return [child.pid for child in psutil.Process(pid).children()]


def rss_kib(pid):
    return psutil.Process(pid).memory_info().rss // 1024


def freeze(process):
    process.send_signal(signal.SIGSTOP)


def thaw(process):
    process.send_signal(signal.SIGCONT)
