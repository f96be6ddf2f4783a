"""The Django and FastAPI examples, each with its real server and a real worker."""

from contextlib import closing, suppress

import httpx
import pytest

from tests.support.processes import ROOT
from tests.support.servers import free_port
from tests.support.waiting import until
from tests.test_docs import blocks

DJANGO, FASTAPI = ROOT / "examples" / "django", ROOT / "examples" / "fastapi"


def client_of(port):
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30)

    def answers():
        with suppress(httpx.TransportError):
            return client.get("/")

    until(answers, 60)
    return closing(client)


@pytest.mark.slow
def test_an_order_in_django_gets_its_receipt(fleet, database):
    assert fleet.start("migrate", python=["manage.py"], cwd=DJANGO).wait(60) == 0
    fleet.start("runserver", port := free_port(), "--noreload", python=["manage.py"], cwd=DJANGO)
    fleet.worker(app="project.queue:app", cwd=DJANGO)
    with client_of(port) as client:
        placed = client.post("/orders", data={"item": "tea"})
        until(lambda: client.get("/orders/1").json()["receipt"])
        shown = client.get("/orders/1")
    console = blocks("examples/django/README.md", "console")[0]
    assert console.splitlines()[1::2] == [placed.text, shown.text]


@pytest.mark.slow
def test_a_note_in_fastapi_is_counted_and_the_engine_is_closed(fleet, postgres, database):
    port = free_port()
    web = fleet.start("web:api", "--port", port, python=["-m", "uvicorn"], cwd=FASTAPI)
    worker = fleet.worker(app="tasks:app", cwd=FASTAPI)
    with client_of(port) as client:
        id = client.post("/notes", json={"text": "to be or not"}).json()["id"]
        assert until(lambda: client.get(f"/notes/{id}").json()["words"]) == 4
    assert worker.stop() == 0
    web.stop()
    assert "Traceback" not in worker.log
    until(lambda: not postgres.query(f"select 1 from pg_stat_activity where datname='{database}'"))
    # PostgreSQL counts the sessions whose clients left without a goodbye.
    counts = f"select sessions, sessions_abandoned from pg_stat_database where datname='{database}'"
    ((sessions, abandoned),) = postgres.query(counts)
    assert sessions >= 2
    assert abandoned == 0


def test_the_django_guide_quotes_the_example():
    code = "".join(file.read_text() for file in DJANGO.rglob("*.py"))
    excerpts = blocks("docs/guides/django.md", "py")
    assert len(excerpts) == 3
    assert [line for line in "".join(excerpts).splitlines() if line.strip() not in code] == []
