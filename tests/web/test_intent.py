"""A form changes exactly what its page showed, and only once, whichever process receives it."""

import pytest

import rtq
import rtq.web
from rtq._operator.changing import changes
from tests.support import writes
from tests.web import scenes
from tests.web.visitor import Visitor


@pytest.fixture
def grace(site):
    """Someone else, at another console."""
    return Visitor(rtq.web.create(site.app, authenticate=lambda request: "grace"))


def spawner(site, count, id=None):
    """A task that waits, with `count` subtasks of the handler `other` in another queue."""
    task = site.add(id=id) if id else site.add()
    calls = [site.other.using(queue="parts").prepare() for _ in range(count)]
    writes.spawn_all(site, site.one(task), calls)
    return task


def test_a_repeated_answer_acts_once_and_another_person_is_told_who_answered(ada, grace, site):
    task = scenes.ask(site, "Send a draft?")
    page, others = ada.open("/"), grace.open("/")
    ada.press(page, "Approve")
    scenes.ask(site, "Delete the database?", task)
    ada.press(page, "Approve")
    assert "was approved by ada" in ada.press(page, "Reject", 409).text
    assert "was approved by ada" in grace.press(others, "Approve", 409).text
    assert [wait.text for wait in task.info().waiting_on] == ["Delete the database?"]
    assert [action.by for action in task.info().actions] == ["ada"]


@pytest.mark.parametrize("words", ["Approve", "Reject", "Send", "Cancel the task"])
def test_a_stale_page_does_not_reach_a_new_task_with_the_same_id(ada, site, words):
    scenes.ask(site, "Send a draft?", id="t")
    page = ada.open("/task", id="t")
    site.app.get("t").cancel()
    ada.press(ada.open("/bulk", verb="purge"), "Purge 1 task")
    before = scenes.ask(site, "Delete the database?", id="t").info()
    typed = {"name": "go"} if words == "Send" else {}
    assert "another has taken its id" in ada.press(page, words, 409, **typed).text
    assert site.app.get("t").info() == before


def test_a_retry_is_for_the_failure_that_was_shown(ada, site):
    parent = site.add()
    child = site.add(after=parent)
    site.kill(parent)
    pages = [ada.open("/task", id=task.id) for task in (parent, child)]
    parent.retry()
    site.complete(site.one(parent))
    site.kill(child)
    assert "was retried by" in ada.press(pages[0], "Retry", 409).text
    assert "has changed: it is failed" in ada.press(pages[1], "Retry", 409).text
    assert child.info().state == "failed"


def test_a_cancel_that_was_undone_is_not_made_again(ada, site):
    task = site.add()
    page, older_tab = ada.open("/task", id=task.id), ada.open("/task", id=task.id)
    ada.press(page, "Cancel the task")
    task.retry()
    ada.press(page, "Cancel the task")
    ada.press(older_tab, "Cancel the task", 409)
    assert task.info().state == "ready"


def test_a_cancel_reaches_a_task_that_has_only_started(ada, site):
    task = site.add()
    page = ada.open("/task", id=task.id)
    site.one(task)
    ada.press(page, "Cancel the task")
    assert task.info().state == "cancelled"


def test_a_repeated_form_sends_one_signal_and_a_new_one_sends_another(ada, site):
    task = site.add()
    page = ada.open("/task", id=task.id)
    for each in (page, page, ada.open("/task", id=task.id)):
        ada.press(each, "Send", name="go")
    assert task.info().unread_signals == 2


def test_a_repeated_submit_makes_one_task(ada, site):
    site.join()
    page = ada.open("/submit", handler="job")
    first, second = ada.press(page, "Submit"), ada.press(page, "Submit")
    assert (first.url, site.app.counts()["ready"]) == (second.url, 1)


def test_run_now_runs_once_for_a_repeat_and_for_two_people(ada, grace, site):
    scenes.schedule(site, "nightly", site.job.prepare(), overlap=True)
    page, others = ada.open("/schedules"), grace.open("/schedules")
    assert ada.press(page, "Run now").url == ada.press(page, "Run now").url
    assert "was run by ada" in grace.press(others, "Run now", 409).text
    assert site.app.counts()["ready"] == 1


def test_a_pause_that_was_undone_is_not_made_again(ada, grace, site):
    site.add()
    page, older_tab = ada.open("/queues"), ada.open("/queues")
    ada.press(page, "Pause")
    ada.press(page, "Pause")
    grace.press(grace.open("/queues"), "Resume")
    ada.press(page, "Pause")  # She did pause it, so a repeat must not say that nothing was done.
    assert "was resumed by grace" in ada.press(older_tab, "Pause", 409).text
    assert not ada.open("/queues").one("tbody").all(".state")


def test_a_reset_does_not_close_a_later_opening(ada, grace, site):
    site.resource("llm")
    site.app.breaker("llm").open("1h")
    page, older_tab = ada.open("/resources"), ada.open("/resources")
    ada.press(page, "Reset")
    grace.press(grace.open("/resources"), "Open the breaker", resource="llm", duration="1h")
    ada.press(page, "Reset")
    assert "was opened by grace" in ada.press(older_tab, "Reset", 409).text
    assert site.app.breaker("llm").state == "open"


def test_a_mistyped_breaker_is_not_opened(ada, site):
    site.resource("llm")
    page, typed = ada.open("/resources"), {"resource": "lmm", "duration": "1h"}
    assert "did you mean 'llm'" in ada.press(page, "Open the breaker", 400, **typed).text
    assert site.app.breaker("lmm").state == "closed"


def test_a_run_that_someone_has_acted_on_is_left(ada, grace, site):
    spawner(site, 2, id="root")
    page = ada.open("/run", id="root")
    grace.press(grace.open("/run", id="root"), "Cancel the run")
    grace.press(grace.open("/run", id="root"), "Retry the run")
    assert "run root was retried by grace" in ada.press(page, "Cancel the run", 409).text
    assert site.app.counts()["cancelled"] == 0


def test_a_run_is_not_retried_for_a_failure_that_was_not_shown(ada, site):
    site.add(id="root")
    site.complete(site.one(), then=[site.job.using(id=id).prepare() for id in "ab"])
    site.kill(site.app.get("a"))
    page = ada.open("/run", id="root")
    site.kill(site.app.get("b"))
    assert "another failure" in ada.press(page, "Retry the run", 409).text
    assert site.app.counts()["failed"] == 2


def test_a_change_whose_reply_is_lost_says_so_and_a_repeat_says_what_happened(site, proxy):
    task = scenes.ask(site, "Send a draft?")
    ada = Visitor(rtq.web.create(rtq.App(proxy.url), authenticate=lambda request: "ada"))
    page = ada.open("/task", id=task.id)
    proxy.drop_reply_if = lambda request: b"_act\r\n" in request
    problem = ada.press(page, "Approve", 503)
    assert "This may have been done" in problem.text
    proxy.drop_reply_if = lambda request: False
    assert "Approved by ada" in ada.press(problem, "Send it again").text
    assert len(task.info().actions) == 1


def test_a_form_needs_a_token_that_is_under_a_week_old(ada, site):
    task = site.add()
    page = ada.open("/task", id=task.id)
    assert "no token" in ada.press(page, "Cancel the task", 400, seen="").text
    site.advance(8 * 86_400)
    assert "over a week old" in ada.press(page, "Cancel the task", 409).text


def test_a_call_is_shown_whole_before_it_can_be_approved(ada, site):
    task = site.job.using(approval=True).enqueue("x" * 500, "--drop-all-tables")
    request = ada.open("/").one(".request")
    assert request.all("button") == []
    page = ada.follow(request, "Read all of it")
    assert "--drop-all-tables" in page.one(".request").text
    ada.press(page, "Approve")
    assert task.info().state == "ready"


@pytest.mark.parametrize("count", [3, 1200])
def test_a_bulk_change_takes_exactly_those_that_it_counted(ada, site, count):
    late = site.add(backoff="1h")
    claim = site.one(late)
    site.add_many(count, delay="1h")
    question = ada.pieces(ada.open("/bulk", verb="cancel", state="pending"))[-1]
    site.fail(claim, "it backs off")
    for _ in range(2):
        report = ada.pieces(ada.press(question, f"Cancel {count:,} tasks"))[-1]
        assert f"Cancelled {count:,} tasks" in report.text
    assert (late.info().state, site.app.counts()["cancelled"]) == ("pending", count)


def test_a_counted_task_that_has_left_the_chosen_state_is_left(ada, site):
    started, _ = site.add_many(2)
    question = ada.open("/bulk", verb="cancel", state="ready")
    site.one(started)
    report = ada.press(question, "Cancel 2 tasks").text
    assert ("Cancelled 1 task" in report, "1 task was left" in report) == (True, True)
    assert started.info().state != "cancelled"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("filters", "words"),
    [({"handler": "job"}, "4 tasks and 1,200 subtasks"), ({}, "1,204 tasks")],
)
def test_the_counts_of_a_cancel_include_subtasks(ada, site, filters, words):
    for _ in range(4):
        spawner(site, 300)
    question = ada.pieces(ada.open("/bulk", verb="cancel", **filters))[-1]
    report = ada.pieces(ada.press(question, f"Cancel {words}"))[-1]
    assert report.one("#change").one("h3").text == f"Cancelled {words}"
    assert "left" not in report.one("#change").text
    assert site.app.counts()["cancelled"] == 1204


def test_the_cancel_of_one_task_counts_its_subtasks_at_any_depth(ada, site):
    task, middle = site.add(), site.job.using(id="middle").prepare()
    writes.spawn_all(site, site.one(task), [middle])
    writes.spawn_all(site, site.one(), [site.other.prepare() for _ in range(3)])
    assert "also cancels 4 subtasks" in ada.open("/task", id=task.id).one("#cancel").text
    result = site.run(changes.apply(changes.cancel(), changes.Targets([task.id]), "ada"))
    assert result.words == f"Cancelled task {task.id} and 4 subtasks."


def test_a_cancel_counts_the_dependants_that_it_fails_once_each(ada, site):
    first, second = site.add_many(2)
    join = site.add(after=[first, second])
    site.add(after=join)
    site.add(after=first, on_parent_failure="run")
    assert "It fails 2 dependants" in ada.open("/task", id=first.id).one("#cancel").text
    question = ada.open("/bulk", verb="cancel", state="ready")
    report = ada.press(question, "Cancel 2 tasks, failing 2 dependants")
    assert "That failed 2 dependants" in report.text
    assert site.app.counts()["failed"] == 2


def test_a_repeated_purge_of_a_chain_gets_the_first_report(ada, site):
    site.add(after=site.add(id="first"))
    site.app.get("first").cancel()
    question = ada.open("/bulk", verb="purge")
    first, second = (ada.press(question, "Purge 2 tasks").one("#change").text for _ in range(2))
    assert first == second
    assert "Purged 2 tasks" in second


def test_a_ticked_task_whose_state_changes_is_left(ada, site):
    first, second, third = site.add_many(3)
    page = ada.open("/tasks")
    claim = site.one(first)
    question = ada.tick(page, [first, second, third], "Cancel…")
    assert first.id in question.one("#left").text
    site.one(second)
    assert "Cancelled 1 task" in ada.press(question, "Cancel 2 tasks").text

    page = ada.open("/tasks")
    site.complete(claim)
    assert "There is nothing to purge" in ada.tick(page, [first], "Purge…").text


def test_a_bulk_change_uses_the_filter_that_is_typed(ada, site):
    site.add_many(3)
    site.add(tenant="acme")
    assert "Cancel 1 task?" in ada.press(ada.open("/tasks"), "Cancel…", tenant="acme").text


def test_a_list_that_is_not_live_says_so(ada, site):
    site.add_many(1500)
    site.add(tenant="small")
    assert not ada.open("/tasks").all("#not-live")
    assert "not live" in ada.open("/tasks", tenant="small").one("#not-live").text


def test_the_overview_says_how_many_questions_it_leaves_out(ada, site):
    for number in range(6):
        scenes.ask(site, f"Question {number}?")
    assert ada.open("/").one("#requests").one("footer").text == "2 more"


def test_a_read_only_console_says_how_to_answer(site):
    scenes.ask(site, "Send a draft?", id="t")
    reader = Visitor(rtq.web.create(site.app, authenticate=lambda request: "ada", read_only=True))
    assert "rtq approve t --question 1" in reader.open("/").one(".request").text
