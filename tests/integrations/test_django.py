"""Django's connections in real workers, on a real PostgreSQL."""

import pytest

import rtq
from rtq.contrib.django._no_backend import Backend
from tests.support.processes import ROOT
from tests.support.waiting import finished, outcomes, until

APP = "tests.integrations.apps.orm:app"
KINDS = ["plain", "in_asgiref", "in_a_pool"]


@pytest.fixture
def sessions(postgres, database):
    def count(query="%"):
        rule = (
            f"datname = '{database}' and backend_type = 'client backend' and query like '{query}'"
        )
        return len(postgres.query(f"select 1 from pg_stat_activity where {rule}"))

    return count


def after_a_restart(fleet, postgres, **env):
    """How each kind of handler fares, on runners that have used the database before."""
    fleet.worker("-c", 1, app=APP, env=env)
    for kind in KINDS:
        fleet.task(kind).result(30)
    postgres.restart()
    tasks = [fleet.task(kind) for kind in KINDS]
    return [[attempt.outcome for attempt in finished(task).attempts] for task in tasks]


@pytest.mark.parametrize("max_age", ["0", "600"])
def test_a_restart_of_the_database_loses_no_task(fleet, postgres, database, max_age):
    fared = after_a_restart(fleet, postgres, CONN_MAX_AGE=max_age)
    assert fared == [["completed"], ["completed"], ["error", "completed"]]


def test_without_the_integration_it_loses_every_later_task(fleet, postgres, database):
    assert after_a_restart(fleet, postgres, WITHOUT_INSTALL="1") == [["error"] * 3] * 3


def test_queries_that_a_restart_cuts_off_are_retried(fleet, postgres, sessions):
    fleet.worker("-c", 4, app=APP)
    names = ["slow_at_first", "aslow_at_first", "aslow_at_first"]
    tasks = [fleet.task(name, max_failures=1000, backoff=0.1, max_backoff=0.2) for name in names]
    until(lambda: sessions("%pg_sleep%") == 3)
    assert fleet.task("in_asgiref").result(30)  # It is behind nobody's query.
    postgres.restart()
    assert [task.result(30) for task in tasks] == [1, 1, 1]
    assert {outcomes(task)[0] for task in tasks} == {"error"}
    until(lambda: sessions() == 0)


def test_a_connection_is_kept_for_its_age_but_not_in_a_transaction(fleet, postgres, database):
    fleet.worker("-c", 1, app=APP, env={"CONN_MAX_AGE": "600"})
    first = fleet.task("plain").result(30)
    assert fleet.task("plain").result(30) == first
    fleet.task("leave_a_transaction_open").result(30)
    assert fleet.task("plain", max_failures=1).result(30) != first
    assert postgres.query("select to_regclass('half_done')", database) == [(None,)]


def test_commits_and_the_sandbox_under_djangos_test_runner(fleet, server, database):
    server.kill()
    command, env = ["manage.py", "test", "tests.integrations.in_django"], {"PYTHONPATH": str(ROOT)}
    run = fleet.start(python=command, cwd=ROOT / "examples" / "django", env=env)
    assert run.wait(120) == 0
    assert "Ran 6 tests" in run.log


def test_the_backend_says_which_django_it_needs():
    with pytest.raises(rtq.Misconfigured, match=r"needs Django 6.*this is Django \d"):
        Backend("default", {})
