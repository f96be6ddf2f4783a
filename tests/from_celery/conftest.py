"""The guide's code as two projects, each with a real worker. They share one Redis."""

import importlib
import logging
import os
import re
import signal
import sqlite3
import sys
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from tests.support.processes import ROOT, Fleet, children_of
from tests.support.servers import Server
from tests.support.waiting import until
from tests.test_docs import blocks

PAGE = "docs/guides/celery-cases.md"
SHORTER_SECONDS = {"60": "0.05", "300": "1", "600": "1"}


def write_project(folder, language, more):
    """A block goes into tasks.py, unless its first line names another file."""
    files = {"tasks": "from tests.from_celery.shop import *\n"}
    for block in blocks(PAGE, language):
        code = re.sub(r"(?<==)\d+\b", lambda n: SHORTER_SECONDS.get(n[0], n[0]), block)
        name = named[1] if (named := re.match(r"# (\w+)\.py", code)) else "tasks"
        files[name] = files.get(name, "from tasks import *\n") + code
    files["project"] = f"import {', '.join(files)}, {more}\nfrom tasks import app\n"
    for name, code in files.items():
        (folder / f"{name}.py").write_text(code)
    return [*files, more, "tests.from_celery.shop"]


class Side(Fleet):
    def __init__(self, url, folder, language, more):
        super().__init__(url, folder)
        self.env |= {"REDIS_URL": url, "PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}
        with closing(sqlite3.connect(folder / "shop.db")) as database, database:
            database.execute("CREATE TABLE subscriptions (customer, seconds)")
            database.execute("INSERT INTO subscriptions VALUES ('acme', 1), ('bolt', 1)")
        self._import(write_project(folder, language, more), more)

    def _import(self, names, more):
        """Both projects have the same modules, so neither may stay in `sys.modules`."""
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(self.folder)
            for name in ("RTQ_URL", "RTQ_NAMESPACE", "REDIS_URL", "LEDGER"):
                patch.setenv(name, self.env[name])
            project = importlib.import_module("project")
        modules = {name: sys.modules.pop(name) for name in names}
        self.code = SimpleNamespace(**vars(project.tasks) | vars(modules[more]))
        self.code.billing, self.code.newsletter = project.billing, project.newsletter
        logging.getLogger("audit").handlers.pop().close()

    def lines(self, beginning):
        """The ledger's lines that begin like this, without Celery's module in a task's name."""
        path = self.folder / "ledger"
        noted = path.read_text().splitlines() if path.exists() else []
        bare = (line.removeprefix("tasks.") for line in noted)
        return [line for line in bare if line.startswith(beginning)]

    def notes(self, beginning, times=1):
        until(lambda: len(self.lines(beginning)) >= times)


class CelerySide(Side):
    def worker(self, *args):
        words = ["-A", "project", "worker", "-l", "info", "--without-mingle", "--without-gossip"]
        process = self.start(*words, *args, python=("-m", "celery"), cwd=self.folder)
        process.says(" ready.")
        return process

    def close(self):
        """A killed worker would leave its pool and its beat running."""
        live = [process for process in self.processes if process.poll() is None]
        children = [pid for process in live for pid in children_of(process.pid)]
        super().close()
        for pid in children:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture(scope="module")
def before(redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("celery")
    side = CelerySide(redis_server.url, folder, "python celery", "tests.from_celery.more_celery")
    with closing(side), side.code.app:
        side.worker("--concurrency=3", "--beat", "--hostname=main")
        yield side


@pytest.fixture(scope="module")
def after(redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rtq")
    with closing(Side(redis_server.url, folder, "python", "tests.from_celery.more_rtq")) as side:
        side.worker("--concurrency=3", "--queue=default", app="project:app", cwd=folder)
        yield side
