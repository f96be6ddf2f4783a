"""Reading an agent in Chromium: its running text, and its pages on a phone."""

import threading
from urllib.parse import urlencode

import pytest
import uvicorn
from playwright.sync_api import expect

import rtq.web
from tests.support.servers import free_port
from tests.support.waiting import until
from tests.web import scenes
from tests.web.test_browser import browser  # noqa: F401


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
