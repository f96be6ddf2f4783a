"""During a rolling upgrade, the real `rtq` command of release 1.1 meets what this one stores."""

import shutil
from pathlib import Path

import pytest

import rtq
from tests.support.rig import waits
from tests.support.waiting import until

# One process runs several commands, since starting Python is most of what a command costs.
IN_TURN = """
import runpy, sys
from rtq import __version__
assert __version__ == "1.1.0"
for line in sys.argv[1:]:
    sys.argv = ["rtq", *line.split()]
    try:
        runpy.run_module("rtq", run_name="__main__")
    except SystemExit as exit:
        assert not exit.code, line
"""


@pytest.fixture
def old_cli(fleet, release_1_1):
    shutil.copy(Path(__file__).with_name("published_app.py"), fleet.folder)
    fleet.worker(app="published_app", cwd=fleet.folder)

    def run(*lines, succeeds=True):
        env = {"PYTHONPATH": str(release_1_1)}
        process = fleet.start(*lines, python=("-c", IN_TURN), cwd=release_1_1, env=env)
        assert (process.wait(60) == 0) == succeeds, process.log
        return process.log

    return run


def test_it_submits_text_as_text(fleet, old_cli):
    old_cli("submit label 123 123 0.10 2027 true --kwarg note=4 --id typed")
    assert fleet.app.get("typed").result(30) == (
        "('123', 123, Decimal('0.10'), <Year.FIRST: '2027'>, ('true',), '4')"
    )


@pytest.mark.slow
def test_it_reads_and_changes_what_this_release_stored(fleet, old_cli):
    for args in (
        ("submit", "broken", "--id", "failed"),
        ("submit", "unreachable", "--id", "deferred"),
        ("pause", "other"),
    ):
        assert fleet.start(*args).wait(60) == 0
    until(lambda: fleet.app.get("failed").info().finished_at and fleet.snapshot().breakers)

    printed = old_cli(
        *("handlers", "handlers label", "status", "list", "events", "workers", "resources"),
        *("schedules", "show failed", "why failed", "why deferred", "breaker list"),
        *("retry failed", "cancel deferred", "breaker reset api", "resume other"),
    )
    assert all(word in printed for word in ("label(", "nightly", "ValueError", "api"))
    assert fleet.app.get("deferred").info().state == "cancelled"
    until(lambda: len(fleet.app.get("failed").info().attempts) == 2)
    assert not fleet.snapshot().breakers


@pytest.mark.slow
def test_a_questions_id_never_names_another_question_in_the_other_release(fleet, old_cli):
    task = fleet.task("asks", id="t")
    until(lambda: waits(task) == [("question", "1")])
    assert "question q2" in old_cli("why t", "approve t --question q2 --note first")
    until(lambda: waits(task) == [("question", "2")])
    with pytest.raises(rtq.InvalidState):
        task.approve("meant for the first", question="q2")
    task.approve("second", question="q3")
    until(lambda: waits(task) == [("question", "3")])
    assert "no longer asks" in old_cli("approve t --question 2", succeeds=False)
    task.approve("third", question="3")
    assert task.result(30) == ["first", "second", "third"]
