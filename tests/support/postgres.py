"""A private PostgreSQL on a free loopback port."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support.servers import free_port, program
from tests.support.waiting import until


class Postgres:
    def __init__(self):
        debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")))
        self._programs = Path(program("initdb", *debian)).resolve().parent
        self.port = free_port()
        self._folder = Path(tempfile.mkdtemp())  # Another user could not enter pytest's.
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(self._folder, self._user)
        initdb = self._run("initdb", "--username=test", "--auth=trust", "-E", "UTF8", "--no-sync")
        assert initdb.wait() == 0, self._log
        self.start()

    def start(self):
        settings = "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-c", "fsync=off"
        self._process = self._run("postgres", *settings)
        until(self._answers, 60)

    def stop(self):
        """Every connection is cut."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait(60)

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def connect(self, database):
        where = {"host": "127.0.0.1", "port": self.port, "user": "test", "dbname": database}
        return psycopg.connect(**where, autocommit=True)

    def query(self, sql, database="postgres"):
        with self.connect(database) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    @property
    def _log(self):
        return (self._folder / "log").read_text()

    def _run(self, name, *args):
        argv = [self._programs / name, "-D", self._folder / "data", *args]
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen(argv, user=self._user, cwd=self._folder, stdout=log, stderr=log)

    def _answers(self):
        assert self._process.poll() is None, self._log
        with suppress(psycopg.OperationalError):
            return self.query("select 1")
