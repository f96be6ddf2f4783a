"""Django's connections in real workers, on a real PostgreSQL."""

import shutil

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


@pytest.fixture
def project(tmp_path):
    """A copy of the example."""
    return shutil.copytree(ROOT / "examples" / "django", tmp_path / "site")


def append(path, line):
    path.write_text(f"{path.read_text()}\n{line}\n")


def after_a_restart(fleet, postgres, **env):
    """How each kind of handler fares, on runners that have used the database before."""
    fleet.worker("-c", 1, app=APP, env=env)
    for kind in KINDS:
        fleet.task(kind).result(30)
    postgres.restart()
    tasks = [fleet.task(kind) for kind in KINDS]
    return [[attempt.outcome for attempt in finished(task).attempts] for task in tasks]


@pytest.mark.slow
@pytest.mark.parametrize("max_age", ["0", "600"])
def test_a_restart_of_the_database_loses_no_task(fleet, postgres, database, max_age):
    fared = after_a_restart(fleet, postgres, CONN_MAX_AGE=max_age)
    assert fared == [["completed"], ["completed"], ["error", "completed"]]


@pytest.mark.slow
def test_without_the_integration_it_loses_every_later_task(fleet, postgres, database):
    assert after_a_restart(fleet, postgres, WITHOUT_INSTALL="1") == [["error"] * 3] * 3


@pytest.mark.slow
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


def test_a_second_cancel_behind_a_hung_query_does_not_block_the_loop(fleet, database):
    fleet.worker(app=APP)
    fleet.task("be_cancelled_behind_a_query")
    until(lambda: fleet.ledger("the-loop-runs") == [[]])


@pytest.mark.slow
def test_a_connection_is_kept_for_its_age_but_not_in_a_transaction(fleet, postgres, database):
    fleet.worker("-c", 1, app=APP, env={"CONN_MAX_AGE": "600"})
    first = fleet.task("plain").result(30)
    assert fleet.task("plain").result(30) == first
    fleet.task("leave_a_transaction_open").result(30)
    assert fleet.task("plain", max_failures=1).result(30) != first
    assert postgres.query("select to_regclass('half_done')", database) == [(None,)]


@pytest.mark.slow
def test_commits_and_the_sandbox_under_djangos_test_runner(fleet, server, project, database):
    server.kill()
    other = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    append(project / "project/settings.py", f"DATABASES['other'] = {other}")
    command, env = ["manage.py", "test", "tests.integrations.in_django"], {"PYTHONPATH": str(ROOT)}
    run = fleet.start(python=command, cwd=project, env=env)
    assert run.wait(120) == 0
    assert "Ran 41 tests" in run.log


@pytest.mark.slow
def test_the_projects_package_may_import_the_app_as_with_celery(fleet, project, database):
    append(project / "project/__init__.py", "from project.queue import app")
    append(project / "shop/models.py", "from project import app")
    assert fleet.start("migrate", python=["manage.py"], cwd=project).wait(60) == 0
    # As `wsgi.py` may, once the package has been imported.
    late = "import os, project; os.environ['PGDATABASE'] = 'late'; from django.conf import settings"
    script = fleet.start(python=["-c", f"{late}; print(settings.DATABASES)"], cwd=project)
    assert script.wait(60) == 0
    assert "'NAME': 'late'" in script.log
    fleet.worker(app="project:app", cwd=project)
    assert "DoesNotExist" in finished(fleet.task("write_receipt", 1, max_failures=1)).error


def test_a_broken_tasks_module_stops_the_worker_and_is_named(fleet, project):
    append(project / "shop/tasks.py", "def (")
    worker = fleet.worker(app="project.queue:app", cwd=project, env={"PGDATABASE": "x"}, wait=False)
    assert worker.wait(60) == 2
    assert "loads the Django project raised SyntaxError" in worker.log
    assert "tasks.py, line" in worker.log


def test_the_backend_says_which_django_it_needs():
    with pytest.raises(rtq.Misconfigured, match=r"needs Django 6.*this is Django \d"):
        Backend("default", {})
