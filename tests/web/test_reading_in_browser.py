"""Reading an agent in Chromium: its running text, and its pages on a phone."""

import threading
from urllib.parse import urlencode

import pytest
import uvicorn
from playwright.sync_api import expect

import rtq.web
from rtq._attempts.reports import failure_report
from tests.support import writes
from tests.support.servers import free_port
from tests.support.waiting import until
from tests.web import scenes
from tests.web.test_browser import browser  # noqa: F401

pytestmark = pytest.mark.slow

# Nothing if the page fits. Otherwise its width, and the outermost elements that stick out.
OFF_SCREEN = """() => {
  const width = document.documentElement.scrollWidth;
  const isOff = (element) => element.getBoundingClientRect().right > innerWidth;
  const off = [...document.querySelectorAll("body *")].filter(
    (each) => isOff(each) && !isOff(each.parentElement));
  return width > innerWidth ? [width, ...off.map((each) => each.outerHTML.slice(0, 60))] : [];
}"""


@pytest.fixture
def tab(browser, site):  # noqa: F811
    """A tab on the console of the rig `site`. No page may throw."""
    port, problems = free_port(), []
    console = rtq.web.create(site.app, authenticate=lambda request: "ada")
    server = uvicorn.Server(uvicorn.Config(console, port=port, log_config=None, lifespan="off"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        until(lambda: server.started)
        with browser.new_page() as page:
            page.on("pageerror", problems.append)
            page.visit = lambda path, **query: page.goto(
                f"http://127.0.0.1:{port}{path}?{urlencode(query)}"
            )
            yield page
    finally:
        server.should_exit = True
        thread.join()
    assert problems == []


def lines(start, end):
    return [f"line {number}\n" for number in range(start, end)]


def last_passage(tab):
    return tab.locator("#log .entry:last-of-type pre")


def test_tokens_that_come_one_by_one_join_their_line(tab, site):
    task, claim, said = site.add(), site.one(), ""
    tab.visit("/task", id=task.id)
    for count, token in enumerate(["To", " <be>", "\n"]):
        scenes.emit(site, claim, token, before=count)
        said += token
        until(lambda said=said: tab.locator("#log pre").all_text_contents() == [said])
    scenes.emit(site, claim, "or", before=3)
    expect(tab.locator("#log pre")).to_have_text(["To <be>", "or"])


def test_a_reader_who_scrolled_up_stays_there_and_one_at_the_end_follows(tab, site):
    task, claim = site.add(), site.one()
    scenes.emit(site, claim, *lines(0, 1500))
    tab.visit("/task", id=task.id)
    expect(last_passage(tab)).to_be_in_viewport()
    being_read = tab.get_by_text("line 100", exact=True)
    being_read.scroll_into_view_if_needed()
    place = being_read.bounding_box()
    scenes.emit(site, claim, *lines(1500, 5200), before=1500)
    expect(last_passage(tab)).to_have_text("line 5199")
    assert being_read.bounding_box() == place

    tab.locator("#log").evaluate("log => log.scrollTop = log.scrollHeight")
    scenes.emit(site, claim, "the end", before=5200)
    expect(last_passage(tab)).to_have_text("the end")
    expect(last_passage(tab)).to_be_in_viewport()
    expect(tab.locator("#earlier-entries")).to_be_visible()


def test_the_whole_stream_is_read_from_its_start_by_scrolling(tab, site):
    task, claim = site.add(), site.one()
    tokens = [f" {number}" for number in range(10_000)]
    scenes.emit(site, claim, *tokens)
    tab.visit("/stream", id=task.id)
    log = tab.locator("#log")
    assert log.evaluate("log => log.scrollTop") == 0

    def has_read_all():
        log.evaluate("log => log.scrollTop = log.scrollHeight")
        return log.locator("pre").all_text_contents() == ["".join(tokens)]

    until(has_read_all)


def test_the_readers_place_outlives_cards_that_come_and_go_above_the_stream(tab, site):
    task, claim = site.add(), site.one()
    scenes.emit(site, claim, *lines(0, 200))
    writes.send(site, claim, writes.ask("Go on?"))
    site.end(claim, writes.suspension("Go on?"))
    tab.visit("/task", id=task.id)
    log = tab.locator("#log")
    log.evaluate("log => log.scrollTop = 1000")
    task.approve()
    site.complete(site.one(), "done")
    expect(tab.locator("#result")).to_be_visible()
    assert log.evaluate("log => log.scrollTop") == 1000


def test_a_retry_from_a_step_goes_back_to_the_task(tab, site):
    task = scenes.failed_agent(site, turns=3)
    tab.visit("/task", id=task.id)
    tab.locator("#step-3 summary").click()
    tab.locator("#step-3").get_by_text("Retry from here…").click()
    tab.get_by_role("button", name="Retry from step 3").dblclick()
    expect(tab.locator("#timeline")).to_contain_text("Retried by ada")
    assert [step.number for step in task.steps()] == [1, 2]


def test_long_names_fit_a_phone_on_every_page(tab, site):
    long, long_id = "W" * 100, "W" * 190

    def function(text=""):
        pass

    handler = site.app.task(name=long, queue=long, needs=long, tenant=long)(function)
    site.app.resource(long, concurrency=50)
    site.join(queues=[long])
    scenes.schedule(site, long, handler.prepare())
    root = handler.using(id=f"{long_id}0").enqueue(long)
    claim = site.one(root)
    scenes.emit(site, claim, long, {long: long})
    writes.send(site, claim, writes.step(long, long, cost=123456.789))
    calls = [handler.using(id=f"{long_id}{n}").prepare(long) for n in (1, 2, 3)]
    asking, failed, held = writes.spawn_all(site, claim, calls)
    scenes.ask(site, long, asking)
    claim = site.one(failed)
    writes.send(site, claim, writes.step(long, long))
    site.end(claim, failure_report("error", long, long, fatal=1))
    site.hold(site.one(held), problem=long)
    site.app.breaker(long).open("1h")
    handler.enqueue()
    failed_run = scenes.fail(site, long, id=long_id)[0]

    visits = [(path, {"handler": long}) for path in scenes.PAGES]
    visits += [("/task", {"id": task.id}) for task in (root, asking, failed, held)]
    visits += [(path, {"id": root.id}) for path in ("/run", "/stream", "/retry")]
    visits += [("/run", {"id": failed_run.id}), ("/retry", {"id": failed.id, "from_number": 1})]
    visits += [("/bulk", {"verb": "cancel", "queue": long}), ("/tasks", {"needs": long})]
    tab.set_viewport_size({"width": 390, "height": 800})
    too_wide = []
    for path, query in visits:
        assert tab.visit(path, **query).ok
        too_wide += [f"{path}: {each}" for each in tab.evaluate(OFF_SCREEN)]
    assert not too_wide, "\n".join(too_wide)
