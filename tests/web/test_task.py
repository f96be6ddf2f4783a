"""One task's page."""

from datetime import timedelta

import pytest

import rtq.web
from rtq._attempts.reports import Report
from rtq._codec import values
from rtq.web._drawing import timeline
from tests.support import writes
from tests.support.meter import measure
from tests.web import scenes
from tests.web.visitor import Visitor


def rows(page):
    return [each.text for each in page.one("#timeline").all("summary")]


def entries(page):
    return [each.text for each in page.one("#log").all("pre")]


def test_it_tells_the_whole_story(ada, site):
    task = site.job.using(budget=5).enqueue("report", {"pages": 3})
    claim = site.one()
    writes.send(site, claim, writes.step("plan", {"topics": ["law"]}, cost=1.25))
    site.update(claim, "checkpoint", values.pack({"page": 2}))
    site.fail(claim)
    site.complete(site.one(), {"words": 900})
    page = ada.open("/task", id=task.id)
    assert "It completed" in page.one("#why").text
    first, step, second = rows(page)
    assert (first[:15], second[:19]) == ("Attempt 1 error", "Attempt 2 completed")
    assert (step.split()[:2], step.split()[-1]) == (["1", "plan"], "1.25")
    assert "Traceback" in page.one("#attempt-1").text
    for section, words in [("arguments", '"pages": 3'), ("result", "900"), ("step-1", "law")]:
        assert words in page.one(f"#{section}").text
    assert "1.25 of 5" in page.one("aside").text


def test_a_checkpoint_is_shown(ada, site):
    task = site.add()
    site.update(site.one(), "checkpoint", values.pack({"page": 2}))
    assert '"page": 2' in ada.open("/task", id=task.id).one("#checkpoint").text


def test_a_retry_takes_a_note_and_a_budget(ada, site):
    task = site.add(budget=1)
    writes.send(site, site.one(), writes.step("plan"), writes.step("write", cost=2))
    site.advance(31)
    site.reap()
    page = ada.open("/task", id=task.id)
    assert "Retry with a budget of 4" in page.one("#why").text
    dialog = page.one("#retry")
    assert "at least the 2" in ada.press(dialog, "Retry", 400, budget="1.5").text
    page = ada.press(dialog, "Retry", note="be brief", budget="9")
    assert (task.info().budget, [step.name for step in task.steps()]) == (9, ["plan", "write"])
    assert "Retried by ada" in page.one("#timeline").text
    assert "be brief" in page.one("#timeline").text


def test_a_retry_from_any_step_says_first_what_is_done_again(ada, site):
    task = scenes.failed_agent(site, turns=60)
    choices = ada.follow(ada.open("/task", id=task.id).one("#retry"), "retry from a step")
    assert len(ada.follow(choices, "10 earlier steps").one("tbody").all("tr")) == 10
    page = ada.follow(choices.one("tbody").all("tr")[1], "From here")
    assert "does 2 steps again: model (2). That work cost 0.5." in page.one("#rewind").text
    for _ in range(2):  # As in a double click.
        ada.press(page, "Retry from step 59", note="be brief")
    assert [step.number for step in task.steps()] == [*range(1, 59)]
    assert [action.note for action in task.info().actions] == ["be brief"]
    assert "cannot be retried now" in ada.open("/retry", id=task.id, from_number=3).text


def test_the_button_for_a_failed_dependant_retries_the_root_cause(ada, site):
    parent = site.add(id="parent")
    child = site.add(after=parent)
    site.kill(parent)
    ada.press(ada.open("/task", id=child.id), "Retry parent")
    assert (parent.info().state, child.info().state) == ("ready", "pending")


@pytest.mark.parametrize(("typed", "sent"), [('{"a": 1}', {"a": 1}), ("hi", "hi"), ("", None)])
def test_a_signal_is_sent_under_the_name_that_the_task_waits_for(ada, site, typed, sent):
    task = site.add()
    writes.suspend(site, site.one(), writes.receive("r", "payment"))
    ada.press(ada.open("/task", id=task.id), "Send", value=typed)
    writes.send(site, site.one(task), writes.receive("r", "payment"))
    signal = task.steps()[0].result
    assert (signal.name, signal.value) == ("payment", sent)


def test_a_signal_that_is_nested_too_deep_is_not_sent_as_text(ada, site):
    task = site.add()
    writes.suspend(site, site.one(), writes.receive("r", "payment"))
    page = ada.press(ada.open("/task", id=task.id), "Send", 400, value="[" * 5000 + "]" * 5000)
    assert "nested more than 64 deep" in page.text
    assert task.info().unread_signals == 0


def test_a_cancel_that_comes_too_late_says_so(ada, site):
    first, second = site.add_many(2)
    late = ada.open("/task", id=first.id)
    site.complete(site.one(first))
    assert "is completed" in ada.press(late, "Cancel the task", 409).text
    ada.press(ada.open("/task", id=second.id), "Cancel the task")
    assert second.info().state == "cancelled"


def test_a_stream_goes_on_from_where_the_page_left_it(ada, site):
    task, claim = site.add(), site.one()
    scenes.emit(site, claim, *range(2100))
    page = ada.open("/task", id=task.id)
    assert entries(page) == [str(n) for n in range(100, 2100)]
    scenes.emit(site, claim, "more", before=2100)
    site.fail(claim)
    printed = b"\x1b[31mred\x1b[0m\n"
    site.update(site.one(), "output", printed, len(printed))
    more = ada.press(page, "Read on")
    assert entries(more) == ["more", "red"]
    assert [each.text for each in more.one("#log").all("h3")] == ["Attempt 2"]
    assert entries(ada.press(more, "Read on")) == []
    assert entries(ada.follow(page, "Read what came before"))[:2] == ["0", "1"]


def test_tokens_run_on_and_a_long_text_is_whole(ada, site):
    task, claim = site.add(), site.one()
    scenes.emit(site, claim, "To", " be,", " or\n", "x" * 50_000, {"done": 1}, "The", " end")
    page = ada.open("/task", id=task.id)
    assert entries(page) == ["To be, or", "x" * 50_000, '{"done": 1}', "The end"]
    assert "hidden" in page.one("#earlier-entries").attrs


def test_many_steps_are_paged_and_a_long_value_is_a_link_away(ada, site, server):
    task, claim = site.add(), site.one()
    for start in range(0, 1000, 100):
        writes.send(site, claim, *(writes.step(f"s{start + n}") for n in range(100)))
    writes.send(site, claim, writes.step("long", "x" * 50_000))
    with measure(server) as cost:
        page = ada.open("/task", id=task.id)
    assert (cost.commands < 200, len(page.source) < 100_000) == (True, True)
    assert rows(ada.follow(page, "951 earlier steps"))[-1].startswith("951 s950")
    assert ada.follow(page, "See all of it").one("#step-1001").one("pre").text == "x" * 50_000


def test_an_answered_question_and_a_long_result_can_be_read_whole(ada, site):
    question = "Shall I " + "really " * 200 + "go on?"
    task = scenes.ask(site, question)
    task.approve("yes")
    site.complete(site.one(), "r" * 30_000)
    page = ada.open("/task", id=task.id)
    assert [each.text for each in page.one("#step-1").all("p")] == [question, "Approved: yes"]
    assert ada.follow(page, "See all of it").one("#result").one("pre").text == "r" * 30_000


def test_a_long_chain_is_followed_to_its_root_only_on_request(ada, site):
    chain = [site.job.using(id="root", approval=True).prepare()]
    for _ in range(100):
        chain.append(site.job.using(after=chain[-1]).prepare())
    last = site.app.enqueue_many(chain)[-1]
    page = ada.follow(ada.open("/task", id=last.id), "Find the root cause")
    assert "The root cause is task root" in page.one("#why").text


def test_a_long_wait_leaves_the_work_wide_enough_to_see(site):
    task = site.add()
    for _ in range(2):
        claim = site.one()
        site.advance(10)
        site.end(claim, Report("deferred", b"", "jitter 0\ndelay_ms 0"))
        site.advance(86_400)
    info = task.info()
    drawn = timeline.draw(info, timeline.Steps({}, 0, 0), info.enqueued_at + timedelta(days=3), 25)
    first, second = drawn.rows
    assert drawn.is_squeezed
    assert 30 < first.width < second.x < 70


@pytest.mark.slow
def test_a_page_begins_at_the_end_of_a_stream_that_came_in_large_rows(ada, site):
    task, claim = site.add(), site.one()
    for before in range(0, 90_000, 30_000):
        scenes.emit(site, claim, *range(before, before + 30_000), before=before)
    site.fail(claim)
    scenes.emit(site, site.one(), "again")
    page = ada.open("/task", id=task.id)
    assert entries(page) == [*map(str, range(88_001, 90_000)), "again"]
    first = ada.follow(page, "Read from the start")
    both = entries(first) + entries(ada.press(first, "Read on"))
    assert both == [*map(str, range(7999))]


def test_a_join_names_its_first_parents_and_counts_the_rest(ada, site):
    join = site.add(after=site.add_many(100))
    assert "and 92 more" in ada.open("/task", id=join.id).one("aside").text


def test_the_pages_work_on_every_backend(rig):
    visitor = Visitor(rtq.web.create(rig.app, authenticate=lambda request: "ada"))
    task, claim = rig.add(), rig.one()
    writes.send(rig, claim, writes.step("plan"))
    scenes.emit(rig, claim, "hello")
    rig.complete(claim, then=[rig.other.prepare()])
    for path in [*scenes.PAGES, "/run"]:
        assert visitor.open(path, id=task.id).one("h1").text
    page = visitor.open("/task", id=task.id)
    assert (entries(page), rows(page)[1]) == (["hello"], "1 plan")


def test_a_time_in_an_explanation_is_left_for_the_browser_to_localise(ada, site):
    task = site.add(not_before="2099-01-04T09:00Z")
    moment = ada.open("/task", id=task.id).one("#why").one("time")
    assert moment["datetime"] == "2099-01-04T09:00:00+00:00"


def test_a_count_of_failures_says_that_it_began_at_the_last_retry(ada, site):
    task = site.add(max_failures=1)
    site.fail(site.one(task))
    task.retry()
    site.fail(site.one(task))
    assert "failed 1 time since its last retry" in ada.open("/task", id=task.id).text
