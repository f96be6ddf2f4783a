"""The console in Chromium, against real workers: by itself, and mounted under a prefix."""

import os
import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import Fleet
from tests.support.servers import Server, free_port, program
from tests.support.waiting import finished, in_state, until
from tests.web import scenes

APP = "tests.web.app"
QUIET = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""

expect.set_options(timeout=30_000)
both_ways = pytest.mark.parametrize("tab", ["alone", "mounted"], indirect=True)


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())


@pytest.fixture(scope="module")
def shared(browser, tmp_path_factory):
    """One Redis, one worker and the two consoles, for all of the module's tests."""
    folder = tmp_path_factory.mktemp("browser")
    server = Server(folder, "appendonly yes", "appendfsync always")
    fleet, alone, mounted = Fleet(server.url, folder), free_port(), free_port()
    fleet.server = server
    fleet.bases = {
        "alone": f"http://127.0.0.1:{alone}",
        "mounted": f"http://127.0.0.1:{mounted}/ops/queue",
    }
    try:
        web = fleet.start("web", "--listen", f"127.0.0.1:{alone}", env={"RTQ_WEB_TOKEN": "sesame"})
        host = fleet.start(f"{APP}:host", "--port", mounted, python=("-m", "uvicorn"))
        fleet.worker(app=f"{APP}:app")
        web.says("http://")
        host.says("Uvicorn running")
        yield fleet
    finally:
        fleet.close()
        server.kill()


@pytest.fixture
def tab(browser, shared, request):
    """Signed in. `tab.visit` opens a page, and no page may break its policy or throw."""
    kind = getattr(request, "param", "alone")
    way = "mounted" if kind == "mounted" else "alone"
    device = {"timezone_id": "Asia/Kathmandu", "locale": "en-GB", "has_touch": kind == "touch"}
    base, problems = shared.bases[way], []
    with browser.new_context(**device) as context:
        context.add_cookies([{"name": "user", "value": "grace", "url": f"{base}/"}])
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda said: "Content Security" in said.text and problems.append(said))
        page.visit = lambda path, **query: page.goto(f"{base}{path}?{urlencode(query)}")
        page.person = {"alone": "console", "mounted": "grace"}[way]
        page.visit("/workers", token="sesame")
        yield page
    assert problems == []


def unique(prefix):
    return f"{prefix}-{os.urandom(3).hex()}"


def asking_agent(fleet, topic):
    task = fleet.task("agent", topic)
    fleet.flag(f"read-{task.id}")
    until(lambda: [wait for wait in task.info().waiting_on if wait.kind == "question"])
    return task


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


@pytest.mark.slow
@both_ways
def test_an_agent_is_submitted_watched_and_answered_without_a_reload(tab, shared):
    id = unique("report?#")
    tab.visit("/submit", handler="agent")
    tab.get_by_label("topic").fill("<b>tides</b>")
    tab.get_by_label("parts").fill("many")
    button(tab, "Submit").click()
    parts, delay = tab.get_by_label("parts"), tab.get_by_label("delay", exact=True)
    expect(parts).to_have_accessible_description("parts does not fit: it must be of type integer")
    expect(parts).to_be_focused()
    parts.fill("3")
    tab.get_by_text("Options", exact=True).click()
    tab.get_by_label("id", exact=True).fill(id)
    delay.fill("soon")
    tab.get_by_text("Options", exact=True).click()
    button(tab, "Submit").click()
    expect(delay).to_be_focused()
    expect(tab.locator(".problem:visible")).to_have_text([re.compile("delay must be seconds")])
    delay.fill("")
    button(tab, "Submit").click()

    expect(tab.locator("main .facts")).to_contain_text(f"Submitted by{tab.person}")
    said = tab.locator("#log pre")
    expect(said).to_have_text(["reading about <b>tides</b>"])
    tab.evaluate("window.isSamePage = true")
    shared.flag(f"read-{id}")
    question = "[question 1: Publish <b>tides</b>?]"
    expect(said).to_have_text(["reading about <b>tides</b>", "finished reading", question])
    tab.locator(".request", has_text="Publish <b>tides</b>?").get_by_label("Note").fill("go")
    button(tab, "Approve").click()
    button(tab.locator(".request", has_text="Announce it?"), "Reject").click()
    expect(tab.locator("h1 + .state")).to_have_text("completed")
    expect(tab.locator("#timeline")).to_contain_text(f"Approved by {tab.person}")
    assert shared.app.get(id).result(30) == [[True, "go"], [False, None]]
    assert tab.evaluate("window.isSamePage")


@pytest.mark.slow
def test_live_updates_keep_typed_text_focus_and_scroll(tab, shared):
    older, task = asking_agent(shared, "older"), asking_agent(shared, "whales")
    tab.set_viewport_size({"width": 1000, "height": 500})
    tab.visit("/")
    note = tab.locator(".request", has_text="Publish whales?").get_by_label("Note")
    note.press_sequentially("half a tho")
    tab.evaluate("scrollTo(0, 40)")
    shared.app.breaker("upstream").open("1h")
    older.cancel()
    task.approve()  # By someone else, so the note is for a question that is gone.
    following = tab.locator(".request", has_text="Announce it?")
    expect(following.get_by_label("Note")).to_have_value("")
    tab.keyboard.type("ught")
    assert tab.evaluate("scrollY") > 0

    note.blur()  # Now what is above it may change too.
    expect(tab.locator("#notices")).to_contain_text("upstream")
    tab.evaluate("aim.activeAt = -AWAY_MS")
    expect(tab.locator("#requests")).not_to_contain_text("older")
    expect(note).to_have_value("half a thought")
    expect(tab.locator("#requests")).to_contain_text("Your note has not been sent")
    button(tab, "Reset").click()
    expect(tab.locator("#notices")).to_contain_text("Closed the breaker of upstream")
    task.cancel()


@pytest.mark.slow
@both_ways
def test_a_dialog_outlives_refreshes_and_refusals(tab, shared):
    task = shared.task("fragile")
    finished(task)
    tab.visit("/task", id=task.id)
    tab.get_by_text("Attempt 1", exact=True).first.click()  # Folds its traceback away.
    button(tab, "Retry with changes…").click()
    dialog = tab.get_by_role("dialog")
    dialog.get_by_label("Note").fill("use the subtotal")
    dialog.get_by_label("Budget").fill("lots")
    behind = button(tab.locator("#why"), "Retry").bounding_box()
    tab.mouse.click(behind["x"] + 5, behind["y"] + 5)  # This only dismisses the dialog.
    expect(dialog).to_be_hidden()
    button(tab, "Retry with changes…").click()
    with tab.expect_response(lambda response: "rtq-refresh" in response.request.headers):
        button(dialog, "Retry").click()
    expect(tab.get_by_role("dialog")).to_contain_text("Budget must be")
    dialog.get_by_label("Budget").fill("")
    button(dialog, "Retry").click()
    expect(tab.locator("#result")).to_contain_text("use the subtotal")
    expect(tab.locator("#attempt-1 pre")).to_be_hidden()


@pytest.mark.slow
def test_a_runs_graph_grows_and_its_nodes_are_links(tab, shared):
    task = shared.task("agent", "bees", 20)
    in_state(task, "in_progress")
    tab.visit("/run", id=task.id)
    expect(tab.locator(".node")).to_have_count(1)
    shared.flag(f"read-{task.id}")
    expect(tab.locator(".node .tally")).to_have_text("20 completed")
    tab.locator(".node").last.click()
    expect(tab.locator("#rows tr")).to_have_count(20)
    task.cancel()


@pytest.mark.slow
@both_ways
def test_a_long_search_and_a_large_change_go_on_by_themselves(tab, shared):
    queue = unique("idle")
    handler = shared.handler("part", queue=queue)
    shared.app.enqueue_many(handler.prepare(n) for n in [77777, *range(3000), 777778])
    tab.visit("/tasks", queue=queue, text="77777")
    expect(tab.locator("#rows [data-row]")).to_have_text(["part(77777)", "part(777778)"])
    expect(tab.locator("#searching")).to_have_count(0)

    tab.visit("/tasks", queue=queue)
    tab.locator(".pick input").first.check()
    button(tab, "Cancel…").click()
    button(tab, "Cancel 1 task").click()
    tab.get_by_text("Back to the list").click()
    button(tab, "Cancel…").click()
    button(tab, "Cancel 3,001 tasks").click()
    expect(tab.locator("#change")).to_contain_text("Cancelled 3,001 tasks")
    assert list(shared.app.list(state="ready", queue=queue)) == []


@pytest.mark.slow
def test_a_banner_shows_while_redis_is_away_and_goes_by_itself(tab, shared):
    tab.visit("/workers")
    late = tab.context.new_page()
    shared.server.kill()
    try:
        late.goto(tab.url)
        for page in (tab, late):
            expect(page.get_by_role("alert")).to_contain_text("Redis is away")
        expect(tab.locator("#workers")).to_contain_text("fragile")
    finally:
        shared.server.start()
    for page in (tab, late):
        expect(page.locator("#banner")).to_be_hidden()
        expect(page.locator("#workers")).to_be_visible()


def test_keys_theme_and_local_time(tab, shared):
    task = shared.task("part", 1)
    enqueued = finished(task).enqueued_at
    tab.keyboard.type("gt")
    expect(tab.locator("h1")).to_have_text("Tasks")
    tab.keyboard.press("j")
    expect(tab.locator("[data-row]").first).to_be_focused()
    tab.keyboard.type(f"/{task.id}\n")
    minute = (enqueued.minute + 45) % 60  # Kathmandu is 5 h 45 min ahead.
    expect(tab.locator("aside time").first).to_have_text(re.compile(rf"\d:{minute:02}:\d\d$"))

    def ground():
        return tab.evaluate("getComputedStyle(document.body).backgroundColor")

    light = ground()
    tab.locator("#theme").click()
    tab.reload()
    assert ground() != light


@pytest.mark.slow
def test_no_page_is_wider_than_a_phone(tab, shared):
    task = asking_agent(shared, "x" * 300)
    shared.task("part", 1, id="y" * 150, queue="z" * 100).cancel()
    tab.set_viewport_size({"width": 360, "height": 700})
    for path in [*scenes.PAGES, "/task", "/run", "/stream", "/bulk"]:
        assert tab.visit(path, id=task.id, verb="cancel").ok
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360, path
    task.cancel()
