"""Tasks that are held for a fix, in the console."""

import pytest

import rtq.web
from tests.support import writes
from tests.web import scenes
from tests.web.scenes import CAUSE, OTHER_CAUSE, PROBLEM
from tests.web.visitor import Visitor


def choices(tasks):
    return [[action.choice for action in task.info().actions] for task in tasks]


def notice(page, words):
    (found,) = [each for each in page.one("#notices").all(".notice") if words in each.text]
    return found


@pytest.mark.parametrize(
    ("link", "button", "choice"),
    [
        ("Reuse", "Reuse stored results in 3 tasks", "reuse"),
        ("Run as new", "Run the new calls of 3 tasks", "as_new"),
        ("Cancel", "Cancel 3 tasks", None),
    ],
)
def test_the_overview_has_a_notice_for_each_cause_with_its_actions(site, ada, link, button, choice):
    tasks = scenes.hold(site, 3)
    others = scenes.hold(site, 1, OTHER_CAUSE, "<b>no fit</b>", can_choose=None)
    page = ada.open("/")
    assert "Reuse" not in notice(page, "<b>no fit</b>").text
    assert "3 tasks of job are held for a fix" in notice(page, PROBLEM).text
    asking = ada.follow(notice(page, PROBLEM), link)
    assert asking.one("#problem").text == PROBLEM
    ada.press(asking, button)
    assert choices(tasks + others) == [[choice]] * 3 + [[]]
    assert len(ada.open("/").one("#notices").all(".hold")) == 1


def test_a_tasks_page_explains_the_hold_and_chooses_for_that_task_alone(site, ada):
    site.join(build="v2")
    tasks = scenes.hold(site, 2)
    page = ada.open("/task", id=tasks[0].id)
    for words in (PROBLEM, "v2", "2 tasks share this cause"):
        assert words in page.one("#why").text
    assert "build v2" in ada.open("/workers").text
    ada.press(ada.follow(page.one("#way-reuse"), "This task"), "Reuse stored results in 1 task")
    assert choices(tasks) == [["reuse"], []]
    assert "Retried to reuse stored results by ada" in ada.open("/task", id=tasks[0].id).text


def test_a_choice_on_a_stale_page_does_not_reach_another_cause(site, ada):
    (task,) = scenes.hold(site)
    asking = ada.follow(ada.open("/task", id=task.id).one("#way-as_new"), "This task")
    task.retry()
    site.hold(site.one(task), OTHER_CAUSE)
    assert "1 task was left" in ada.press(asking, "Run the new calls of 1 task").text
    assert choices([task]) == [[None]]
    ada.open("/bulk", 400, verb="reuse", held=1)


def test_a_value_that_no_longer_fits_offers_no_choice(site, ada):
    (task,) = scenes.hold(site, can_choose=None)
    ways = [each["id"] for each in ada.open("/task", id=task.id).one("#ways-out").all("li")]
    assert ways == ["way-code", "way-from_step", "way-cancel"]
    assert "it takes a deploy" in ada.open("/bulk", 409, verb="reuse", held=CAUSE).text


def test_held_tasks_are_listed_in_pages_and_reached_from_their_event(site, ada):
    tasks, others = scenes.hold(site, 60), scenes.hold(site, 1, OTHER_CAUSE)
    site.add(delay="1h")
    assert sorted(ada.listed(held=CAUSE)) == sorted(task.id for task in tasks)
    assert len(ada.listed(held=1)) == 61
    assert len(ada.listed()) == 62
    assert others[0].id in ada.follow(ada.open("/events", about="task"), OTHER_CAUSE).text


def test_a_run_and_a_spawner_show_the_ways_out_of_a_held_subtask(site, ada):
    claim = site.one(site.add(id="top"))
    first, second = writes.spawn_all(site, claim, [site.job.using(id=id).prepare() for id in "ab"])
    writes.suspend(site, claim, writes.wait_for("both", ["a", "b"]))
    site.hold(site.one(first), CAUSE, PROBLEM)
    site.hold(site.one(second), OTHER_CAUSE)
    for path in ("/run", "/task"):
        assert "Task a" in ada.open(path, id="top").one("#way-reuse").text
    assert ada.listed(run="top", held=OTHER_CAUSE) == ["b"]
    assert ada.listed(run="top", held=1) == ["a", "b"]


def test_a_read_only_console_explains_and_offers_no_action(site):
    (task,) = scenes.hold(site)
    reader = Visitor(rtq.web.create(site.app, authenticate=lambda request: "ada", read_only=True))
    for page in (reader.open("/"), reader.open("/task", id=task.id)):
        assert PROBLEM in page.text
        assert "/bulk" not in page.source
