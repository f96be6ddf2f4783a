"""The overview, and the pages about the fleet."""

from rtq._operator.fleet.throughput import Samples
from rtq._store import fleet, work
from tests.web import scenes


def causes(page):
    return [
        (int(each.one(".size").text[:-1]), each.one(".error").text) for each in page.all(".cause")
    ]


def test_a_quiet_queue_says_so_and_every_page_has_something_to_say_when_empty(ada, site):
    assert "Nothing needs you" in ada.open("/").text
    for path, words in {
        "/tasks": "No tasks yet",
        "/resources": "app.resource(",
        "/schedules": "app.schedule(",
    }.items():
        assert words in ada.open(path).text
    site.run(work.leave("w"))
    assert "no tasks and no workers" in ada.open("/").text
    assert "rtq worker" in ada.open("/workers").text


def test_failures_are_grouped_by_cause_and_a_group_is_retried_alone(ada, site):
    timeouts = scenes.fail(site, "Timeout: page {n} of 'doc-{n}'", 3)
    (other,) = scenes.fail(site, "KeyError: total")
    page = ada.open("/")
    assert causes(page) == [(3, "Timeout: page 2 of 'doc-2'"), (1, "KeyError: total")]
    ada.press(ada.follow(page.all(".cause")[0], "Retry"), "Retry 3 tasks", note="longer timeout")
    assert {(t.info().state, t.info().actions[0].note) for t in timeouts} == {
        ("ready", "longer timeout")
    }
    assert (other.info().state, causes(ada.open("/"))) == ("failed", [(1, "KeyError: total")])


def test_a_flood_of_one_failure_does_not_hide_an_older_one(ada, site):
    (rare,) = scenes.fail(site, "KeyError: total")
    scenes.fail(site, "Timeout: page {n}", 700)
    page = ada.open("/")
    assert [size for size, _ in causes(page)] == [500]
    assert "of the latest 500" in page.text
    found = ada.pieces(ada.follow(page, "Look for other causes"))
    assert [each.text for piece in found for each in piece.one("#rows").all(".id")] == [rare.id]


def test_tasks_that_failed_with_a_parent_lead_to_it(ada, site):
    parent = site.add(id="parent")
    site.add_many(2, after=parent)
    site.kill(parent)
    assert ada.follow(ada.open("/"), "See cause").url.query == b"id=parent"


def test_questions_and_approvals_are_answered_in_place(ada, site):
    asking, unapproved = scenes.ask(site, "Ship it?"), site.add(approval=True)
    question, approval = ada.open("/").all(".request")
    assert ("Ship it?" in question.text, "Let job run?" in approval.text) == (True, True)
    ada.press(question, "Reject", note="not yet")
    ada.press(approval, "Approve")
    answer = asking.steps()[0].result
    assert (answer.approved, answer.note, unapproved.info().state) == (False, "not yet", "ready")


def test_an_answer_never_reaches_a_question_that_the_person_has_not_seen(ada, site):
    task = site.add(approval=True)
    approval = ada.open("/")
    task.approve()
    scenes.ask(site, "Send a draft?", task)
    first_question = ada.open("/")
    task.approve()
    scenes.ask(site, "Delete the database?", task)
    for stale in (approval, first_question):
        ada.press(stale, "Approve", 409)
    assert ada.client.post("/task/approve", data={"id": task.id}).status_code == 400
    assert [wait.text for wait in task.info().waiting_on] == ["Delete the database?"]


def test_breakers_missing_workers_and_pauses_each_come_with_their_remedy(ada, site):
    site.app.breaker("llm").open("1h")
    site.app.handler("render").using(queue="gpu").enqueue()
    ada.press(ada.open("/queues"), "Pause")
    page = ada.open("/")
    breaker, no_worker, paused = (each.text for each in page.all(".notice"))
    assert "The breaker of llm is open" in breaker
    assert "no action is needed" in breaker
    assert (
        "1 task in gpu. Start one that has render: rtq worker MODULE:APP --queue gpu" in no_worker
    )
    assert "Queue default is paused" in paused
    ada.press(page, "Reset")
    ada.press(page, "Resume")
    assert (site.app.breaker("llm").state, len(ada.open("/").all(".notice"))) == ("closed", 1)
    assert "Queue default paused by ada." in ada.open("/events", about="queue").text


def test_the_chart_has_a_past_from_the_first_visit(ada, site):
    site.add_many(3)
    site.drain()
    site.advance(120)
    scenes.fail(site, "KeyError")
    bars = [each.text for each in ada.open("/", span="1h").one(".chart").all("title")]
    assert bars == ["3 completed, 0 failed", "0 completed, 1 failed"]


def test_rates_are_per_second_between_samples(site):
    samples = Samples()
    samples.add(site.run(fleet.snapshot()))
    assert samples.flows() == {}
    site.add_many(300)
    for claim in site.claim(100):
        site.complete(claim)
    site.advance(100)
    samples.add(site.run(fleet.snapshot()))
    flow = samples.flows()["default"]
    assert (round(flow.enqueued), round(flow.completed)) == (3, 1)


def test_many_queues_are_paged(ada, site):
    site.app.enqueue_many(site.job.using(queue=f"q{n:03}").prepare() for n in range(120))
    first = ada.follow(ada.open("/"), "See all 121 queues")
    pages = [first, ada.follow(first, "Next page")]
    assert [len(page.one("tbody").all("tr")) for page in pages] == [100, 21]


def test_resources_show_their_use_and_breakers_open_and_reset(ada, site):
    site.resource("llm", concurrency=2, rate="10/min")
    site.resource("repo:*", concurrency=1)
    site.one(site.add(needs=["llm", "repo:shop"]))
    page = ada.open("/resources")
    llm, pattern, shop = (row.text for row in page.one("tbody").all("tr"))
    assert "Concurrency 1 of 2 Rate 1 of 10 in 1m" in llm
    assert ("1 each" in pattern, "1 of 1" in shop) == (True, True)
    assert (
        "the duration"
        in ada.press(page, "Open the breaker", 400, resource="llm", duration="x").text.lower()
    )
    page = ada.press(page, "Open the breaker", resource="llm", duration="5m")
    assert site.app.breaker("llm").state == "open"
    ada.press(page, "Reset")
    assert site.app.breaker("llm").state == "closed"


def test_a_schedule_runs_now(ada, site):
    scenes.schedule(site, "nightly", site.job.prepare("report"))
    page = ada.open("/schedules")
    assert "job('report')" in ada.press(page, "Run now").text
    assert "may not overlap" in ada.press(ada.open("/schedules"), "Run now", 409).text
    assert "Schedule nightly triggered by ada." in ada.open("/events").text
    assert "ready" in ada.open("/schedules").one("tbody").text


def test_a_question_that_is_cut_short_cannot_be_answered_there(ada, site):
    scenes.ask(site, "Shall I tidy up? " * 50 + "That deletes everything.")
    request = ada.open("/").one(".request")
    assert request.all("form") == []
    assert "deletes everything" in ada.follow(request, "Read all of it").one(".request").text
