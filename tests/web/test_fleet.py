"""The pages of events and resources."""

from tests.web import scenes


def kinds(page):
    return [each.text for each in page.one("#events").all(".state")]


def test_answers_are_listed_under_approvals_however_old_they_are(ada, site):
    site.add(approval=True).approve()
    site.add(approval=True, queue="other").reject()
    site.drain()
    scenes.fail(site, "broken", 600)
    listed = kinds(ada.follow(ada.open("/events"), "Approvals"))
    assert listed == ["task rejected", "approval needed", "task approved", "approval needed"]


def test_a_breaker_shows_what_it_holds_and_the_error_that_opened_it(ada, site):
    site.add(id="first", needs="llm")
    site.outage(site.one(), retry_after_ms=60_000)
    held = [*site.add_many(2, needs="llm"), site.add(needs=["llm", "gpu"], queue="other")]
    site.add(needs="gpu")
    for page in ada.open("/"), ada.open("/resources"):
        listed = ada.follow(page, "3 ready tasks").one("#rows").all(".id")
        assert {each.text for each in listed} == {task.id for task in held}
        assert ada.follow(page, "down").url.query == b"id=first"


def test_a_breaker_says_when_its_count_is_partial(ada, site):
    site.app.breaker("llm").open("1h")
    site.app.enqueue_many(site.job.using(needs=["llm", f"user:{n}"]).prepare() for n in range(600))
    assert "Waiting for it: at least 5" in ada.open("/resources", name="llm").text


def test_events_come_in_pages(ada, site):
    tasks = scenes.fail(site, "broken", 250)
    pages = [ada.open("/events", about="task")]
    while "Older" in pages[-1].one("#events").text:
        pages.append(ada.follow(pages[-1], "Older"))
    assert [len(kinds(page)) for page in pages] == [100, 100, 50]
    links = {a["href"] for page in pages for a in page.one("tbody").all("a")}
    assert links == {f"/task?id={task.id}" for task in tasks}
    assert "the id of an event" in ada.open("/events", 400, before="yesterday").text
