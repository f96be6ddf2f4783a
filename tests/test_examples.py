"""The example pipeline, through an outage and a killed worker."""

import threading
from collections import Counter

import pytest

from examples.pipeline.service import Service
from tests.support.processes import ROOT
from tests.support.waiting import finished, until

FOLDER = ROOT / "examples" / "pipeline"


@pytest.fixture
def service(fleet):
    with Service(0) as service:
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        fleet.env["SERVICE_URL"] = f"http://127.0.0.1:{service.server_port}"
        yield service
        service.shutdown()


@pytest.mark.parametrize("form", ["python", "plan"])
def test_the_pipeline_resumes_from_its_checkpoints(fleet, service, cli, form):
    def worker():
        return fleet.worker(
            "--allow-commands", "--heartbeat-ttl", 2, app="pipeline:app", cwd=FOLDER
        )

    def fixes():
        return [info for info in fleet.app.list() if "fix" in (info.name, info.id[5:8])]

    admits, stuck, thaw = service.admits, threading.Event(), threading.Event()

    def hang_on_patch():
        """Hold every request from the first second step on, so that the kill lands in mid-task."""
        if any(prompt.startswith("diagnose") for prompt in service.answered) and not thaw.is_set():
            stuck.set()
            thaw.wait()
            return False
        return admits()

    service.admits, victim = hang_on_patch, worker()
    if form == "python":
        ids = fleet.app.get(cli("submit", "triage", "org/repo").stdout.strip()).result(30)
    else:
        printed = cli("submit", "--file", FOLDER / "plan.yaml").stdout
        assert cli("submit", "--file", FOLDER / "plan.yaml").stdout == printed
        ids = {"approve": "bugs/merge", "report": "bugs/report"}
    assert stuck.wait(60)
    victim.kill()
    service.down = True
    thaw.set()
    worker()
    until(lambda: fleet.events("breaker_opened"))
    service.down = False
    until(lambda: fleet.events("approval_needed"), 60)
    cli("approve", ids["approve"], "--note", "looks good")

    assert finished(fleet.app.get(ids["report"])).result == [
        *("fixed #17", "fixed #23", "fixed #42"),
        "merged into org/repo (looks good)",
    ]
    assert {a.outcome for info in fixes() for a in info.attempts} == {
        "orphaned",
        "outage",
        "completed",
    }
    asked = Counter(prompt.splitlines()[0] for prompt in service.answered)
    assert len(asked) == 13
    assert asked.total() <= 13 + 3  # The kill repeats at most the step that each fix was in.
    assert any("Resume from this checkpoint" in prompt for prompt in service.answered)
