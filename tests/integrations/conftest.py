import itertools
import json

import pytest

from rtq._models.tasks import UNFINISHED
from tests.support.waiting import until

_databases = (f"test{n}" for n in itertools.count())


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres  # The tests of `django.tasks` do without psycopg.

    server = Postgres()
    yield server
    server.close()


@pytest.fixture
def database(postgres, fleet):
    """The name of an empty one, which the fleet's processes are pointed at."""
    postgres.query(f"create database {(name := next(_databases))}")
    fleet.env |= {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(postgres.port),
        "PGUSER": "test",
        "PGDATABASE": name,
        "DATABASE_URL": f"postgresql+asyncpg://test@127.0.0.1:{postgres.port}/{name}",
    }
    return name


@pytest.fixture
def drained(fleet):
    """Call it to run an app's tasks in a worker, and read what its runners then left in a file.
    The texts in `flushed` must get there while the worker still runs."""

    def drain(module, file, flushed=(), **env):
        path = fleet.folder / file
        path.touch()
        worker = fleet.worker("-c", 1, app=f"{module}:app", env=env)
        until(lambda: not any(map(fleet.app.counts().get, UNFINISHED)), 60)
        until(lambda: all(text in path.read_text() for text in flushed))
        assert worker.stop() == 0
        assert "Failed to detach" not in worker.log
        return list(map(json.loads, path.read_text().splitlines()))

    return drain
