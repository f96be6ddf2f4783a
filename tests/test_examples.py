"""The example pipeline, through an outage and a killed worker."""

import json
import threading
from collections import Counter

import pytest

from examples.pipeline.service import Service
from tests.support.processes import ROOT
from tests.support.waiting import finished, until

pytestmark = pytest.mark.slow

FOLDER = ROOT / "examples" / "pipeline"
REPORT = ["fixed #17", "fixed #23", "fixed #42", "merged into org/repo (looks good)"]


@pytest.fixture
def service(fleet):
    with Service(0) as service:
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        fleet.env["SERVICE_URL"] = f"http://127.0.0.1:{service.server_port}"
        yield service
        service.shutdown()


@pytest.fixture
def through_trouble(fleet, service):
    """Call it with what submits the work. It returns once a person is needed."""

    def worker():
        return fleet.worker(
            "--allow-commands", "--heartbeat-ttl", 2, app="pipeline:app", cwd=FOLDER
        )

    admits, stuck, thaw = service.admits, threading.Event(), threading.Event()

    def hang_on_patch():
        """Hold every request from the first second step on, so that the kill lands in mid-task."""
        if any(prompt.startswith("diagnose") for prompt in service.answered) and not thaw.is_set():
            stuck.set()
            thaw.wait()
            return False
        return admits()

    def run(submit):
        service.admits, victim = hang_on_patch, worker()
        submit()
        assert stuck.wait(60)
        victim.kill()
        service.down = True
        thaw.set()
        worker()
        until(lambda: fleet.events("breaker_opened"))
        service.down = False
        until(lambda: fleet.events("approval_needed"), 60)
        fixes = [info for info in fleet.app.list() if "fix" in (info.name, info.id[5:8])]
        outcomes = {attempt.outcome for info in fixes for attempt in info.attempts}
        assert outcomes == {"orphaned", "outage", "completed"}
        asked = Counter(prompt.splitlines()[0] for prompt in service.answered)
        assert len(asked) == 13
        assert asked.total() <= 13 + 3  # The kill repeats at most the step that each fix was in.

    return run


def test_the_agent_resumes_from_its_steps(fleet, cli, through_trouble):
    through_trouble(lambda: cli("submit", "triage", "org/repo", "--id", "agent"))
    assert "Merge 3 fixes into org/repo?" in cli("why", "agent").stdout
    cli("approve", "agent", "--note", "looks good")
    assert cli("stream", "agent", "--follow").stdout == "fixing 3 bugs\n"
    assert json.loads(cli("wait", "agent").stdout) == REPORT
    # A fix pays for four steps, and for what its step had reserved if the kill landed in one:
    # the last cost of a step of that name, or else a tenth of the budget.
    fixes = [info.spent for info in fleet.app.list() if info.name == "fix"]
    assert {round(spent - 4 * 0.05, 6) for spent in fixes} <= {0, 0.05, 0.5}
    assert max(fixes) > 0.2
    assert f"5 completed; spent {0.05 + sum(fixes):g} of 5." in cli("show", "--run", "agent").stdout


def test_the_plan_resumes_from_its_checkpoints(fleet, service, cli, through_trouble):
    def submit_twice():
        printed = cli("submit", "--file", FOLDER / "plan.yaml").stdout
        assert cli("submit", "--file", FOLDER / "plan.yaml").stdout == printed

    through_trouble(submit_twice)
    cli("approve", "bugs/merge", "--note", "looks good")
    assert finished(fleet.app.get("bugs/report")).result == REPORT
    assert any("Resume from this checkpoint" in prompt for prompt in service.answered)
    assert cli("wait", "--run", "bugs").stdout.endswith(" of 2.\n")
