"""What the CLI says of tasks that are held for a fix, and how it gets them out."""

import json
import shlex

import pytest

from rtq._cli import change
from tests.support import writes
from tests.web import scenes
from tests.web.scenes import CAUSE, OTHER_CAUSE, PROBLEM

MISFIT = "The stored result of the step 'quote' no longer fits its annotation."


@pytest.fixture
def held(rig):
    """Three tasks of one cause, and one that offers no choice."""
    rig.join(build="v2")
    tasks = scenes.hold(rig, id="a") + scenes.hold(rig, 2)
    scenes.hold(rig, 1, OTHER_CAUSE, MISFIT, can_choose=None, id="misfit")
    return tasks


def as_json(cli, *words, **options):
    return json.loads(cli(*words, "--json", **options).stdout)


def choices(tasks):
    return [[action.choice for action in task.info().actions] for task in tasks]


def test_why_gives_the_problem_the_builds_the_count_and_every_way_out(cli, held):
    said = cli("why", "a").stdout
    for words in (PROBLEM, "have tried it: v2.", "3 tasks share this cause", "Roll back"):
        assert words in said
    found = as_json(cli, "why", "a")
    assert [(way["command"], way["command_for_all"]) for way in found["ways_out"]] == [
        (None, None),
        ("rtq retry a --reuse", f"rtq retry --cause {CAUSE} --reuse"),
        ("rtq retry a --as-new", f"rtq retry --cause {CAUSE} --as-new"),
        ("rtq retry a --from-step NAME", f"rtq retry --cause {CAUSE} --from-step NAME"),
        ("rtq cancel a", f"rtq cancel --cause {CAUSE}"),
    ]
    assert all(way["command"] in said for way in found["ways_out"][1:])
    assert found["next"] == "rtq show a"  # rtq never guesses which way is right.


def test_no_choice_is_offered_or_accepted_for_a_value_that_no_longer_fits(cli, held):
    said = cli("why", "misfit").stdout
    assert "--reuse" not in said
    assert "--as-new" not in said
    assert "No other task has this cause" in said
    cli("retry", "misfit", "--reuse", status=1)
    refusal = cli("retry", "--cause", OTHER_CAUSE, "--reuse", "--yes", status=1)
    assert "it takes a deploy" in refusal.stderr


def test_why_and_wait_follow_parents_and_subtasks_to_a_hold(cli, rig):
    top = rig.add(id="top")
    claim = rig.one(top)
    asking, below = writes.spawn_all(rig, claim, [rig.job.using(id=id).prepare() for id in "qb"])
    writes.suspend(rig, claim, writes.wait_for("both", ["q", "b"]))
    scenes.ask(rig, "Go on?", asking)
    rig.hold(rig.one(below), CAUSE, PROBLEM)
    rig.add(id="child", after=below)
    for subject in (["top"], ["child"], ["--run", "top"]):
        found = as_json(cli, "why", *subject)
        assert found["root_cause"] == found["hold"]["task"] == "b"
        assert "rtq retry b --reuse" in cli("why", *subject).stdout
        told = cli("wait", *subject, "--timeout", 0, status=124).stderr
        assert f"b is held for a fix. {PROBLEM}" in told
    assert as_json(cli, "retry", "--run", "top", "--as-new", "--yes")["changed"] == ["b"]


def test_the_reports_tell_of_holds(cli, held):
    for words in (["status"], ["top", "--once"], ["list"], ["list", "--held"]):
        rows = [line.split()[:2] for line in cli(*words).stdout.splitlines()]
        assert ["3", CAUSE] in rows
        assert ["1", OTHER_CAUSE] in rows
    assert "4 tasks are held for a fix. Next: rtq list --held" in cli("status").stdout
    found = as_json(cli, "status")
    assert found["awaiting_fix"] == 4
    assert {each["problem"]: each["count"] for each in found["holds"]} == {PROBLEM: 3, MISFIT: 1}
    assert cli("list", "--cause", CAUSE).stdout.count(f"held for a fix, cause {CAUSE}") == 3
    assert "rtq retry a --reuse" in cli("show", "a").stdout
    assert cli("events").stdout.count("are held for a fix") == 2
    assert "v2" in cli("workers").stdout.split()


@pytest.mark.parametrize("choice", ["reuse", "as_new"])
def test_the_suggested_commands_choose_for_one_task_and_for_its_cause(cli, held, choice):
    (way,) = [way for way in as_json(cli, "why", "a")["ways_out"] if way["kind"] == choice]
    cli(*shlex.split(way["command"])[1:])
    assert choices(held) == [[choice], [], []]
    for_all = shlex.split(way["command_for_all"])[1:]
    assert "Would retry 2 tasks." in cli(*for_all, "--dry-run").stdout
    assert PROBLEM in cli(*for_all, input="n\n", status=1).stderr
    assert choices(held) == [[choice], [], []]
    cli(*for_all, input="y\n")
    assert choices(held) == [[choice]] * 3
    assert f"retry {for_all[-1]} by" in cli("show", "a").stdout
    assert f"retried with {for_all[-1]}" in cli("events").stdout


@pytest.mark.parametrize("selection", [["--all"], ["--held"], ["--name", "job"], ["-s", "pending"]])
def test_a_choice_by_filter_takes_only_the_held_tasks_that_it_fits(cli, rig, held, selection):
    scenes.fail(rig, "boom")
    scenes.ask(rig, "Go on?")
    result = cli("retry", "--reuse", *selection, "--yes", "--json")
    assert sorted(json.loads(result.stdout)["changed"]) == sorted(task.id for task in held)
    assert "Left out 1 held task" in result.stderr


def test_a_plain_retry_or_cancel_takes_held_tasks_when_asked_to(cli, rig, held):
    rig.add(delay="1h")
    assert as_json(cli, "retry", "--all", "--yes")["changed"] == []
    assert as_json(cli, "retry", "--cause", OTHER_CAUSE, "--yes")["changed"] == ["misfit"]
    assert len(as_json(cli, "cancel", "--held", "--yes")["changed"]) == 3


@pytest.mark.parametrize("words", [["retry", "--as-new"], ["cancel"]])
def test_a_change_misses_a_task_whose_cause_changed_while_a_person_decided(
    cli, rig, held, monkeypatch, words
):
    def deploy_and_agree(question):
        held[0].retry()
        rig.hold(rig.one(held[0]), OTHER_CAUSE)
        return True

    monkeypatch.setattr(change, "confirm", deploy_and_agree)
    result = cli(*words, "--cause", CAUSE, status=1)
    assert result.stderr.splitlines()[-1].startswith("Error: task a ")
    assert [bool(task.info().hold) for task in held] == [True, False, False]


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["a", "--reuse", "--as-new"], "only one of"),
        (["a", "--reuse", "--from-step", "x"], "only one of"),
        (["--reuse"], "say what to retry"),
        (["--reuse", "--state", "failed"], "--state must be pending"),
        (["--cause", "charge"], "--cause must be the id of a cause"),
    ],
)
def test_a_mistaken_retry_is_refused(cli, words, error):
    assert error in cli("retry", *words, status=2).stderr
