"""Double clicks, slow networks, outages and two people at once, in Chromium."""

import re
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.web.test_browser import asking_agent, browser, button, shared, tab, unique

__all__ = ["browser", "shared", "tab"]

pytestmark = pytest.mark.usefixtures("no_questions_left")


@pytest.fixture
def no_questions_left(shared):
    yield
    for info in shared.app.list(state="pending"):
        shared.app.get(info.id).cancel()


def slow_down(tab, latency_ms):
    session = tab.context.new_cdp_session(tab)
    session.send("Network.enable")
    conditions = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
    session.send("Network.emulateNetworkConditions", {"latency": latency_ms, **conditions})


def point_at(tab, target):
    box = target.bounding_box()
    tab.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return box


def click(tab, count=1):
    """Where the pointer is. `count` is 2 for the second click of a double click."""
    tab.mouse.down(click_count=count)
    tab.mouse.up(click_count=count)


def go_away(tab):
    tab.mouse.move(0, 0)
    tab.evaluate("aim.activeAt = -AWAY_MS")


def request(tab, words):
    return tab.locator(".request", has_text=words)


def answers(task):
    return [action.kind for action in task.info().actions]


@contextmanager
def redis_away(shared):
    shared.server.kill()
    try:
        yield
    finally:
        shared.server.start()


@pytest.mark.slow
@pytest.mark.parametrize(("words", "latency_ms"), [("Approve", 0), ("Reject", 300)])
def test_more_clicks_answer_no_other_question(tab, shared, words, latency_ms):
    first, second = asking_agent(shared, "first"), asking_agent(shared, "second")
    tab.visit("/")
    slow_down(tab, latency_ms)
    row = request(tab, "Publish first?")
    box = point_at(tab, button(row, words))
    click(tab)
    click(tab, 2)
    expect(row).to_contain_text(f"Done by {tab.person}")
    expect(request(tab, "Announce it?")).to_be_visible()
    click(tab)
    assert button(row, words).bounding_box() == box
    assert (answers(first), answers(second)) == ([words.lower()], [])


@pytest.mark.slow
def test_nothing_moves_under_the_pointer_and_the_row_says_who_answered(tab, shared):
    first, second, third = (asking_agent(shared, topic) for topic in ("one", "two", "three"))
    tab.visit("/")
    row = request(tab, "Publish two?")
    box = point_at(tab, button(row, "Approve"))
    first.cancel()
    shared.task("fragile")
    with tab.context.browser.new_context() as context:
        base = shared.bases["mounted"]
        context.add_cookies([{"name": "user", "value": "grace", "url": f"{base}/"}])
        other = context.new_page()
        other.goto(f"{base}/task?id={second.id}")
        button(other, "Reject").click()
        expect(row).to_contain_text("Rejected by grace.")
    assert button(row, "Approve").bounding_box() == box
    click(tab)
    assert (answers(second), answers(third)) == (["reject"], [])

    go_away(tab)
    expect(request(tab, "Publish one?")).to_have_count(0)


def test_a_late_outcome_does_not_push_the_row_that_the_pointer_has_gone_on_to(tab, shared):
    for topic in ("ants", "wasps"):
        asking_agent(shared, topic)
    tab.visit("/")
    waiting = []
    tab.route("**/task/approve", lambda route: waiting.append(route))
    upper, lower = request(tab, "Publish ants?"), request(tab, "Publish wasps?")
    with tab.expect_request("**/task/approve"):
        button(upper, "Approve").click()
    box = point_at(tab, button(lower, "Approve"))
    waiting[0].continue_()
    expect(upper).to_contain_text("Approved task")
    assert button(lower, "Approve").bounding_box() == box


@pytest.mark.slow
@pytest.mark.parametrize("tab", ["touch"], indirect=True)
def test_on_a_touch_screen_the_questions_in_view_stay_where_they_are(tab, shared):
    topics = ("crabs", "clams", "krill")
    crabs, _, krill = (asking_agent(shared, topic) for topic in topics)
    tab.visit("/")
    rows = [request(tab, f"Publish {topic}?") for topic in topics]
    places = [button(row, "Approve").bounding_box() for row in rows]
    crabs.cancel()
    expect(rows[0]).to_contain_text("Cancelled by")
    button(rows[1], "Approve").tap()
    expect(rows[1]).to_contain_text("Done by")
    expect(request(tab, "Announce it?")).to_be_attached()
    assert [button(row, "Approve").bounding_box() for row in rows] == places
    tab.touchscreen.tap(places[0]["x"] + 5, places[0]["y"] + 5)
    assert (answers(crabs), answers(krill)) == (["cancel"], [])


@pytest.mark.slow
def test_an_answered_question_keeps_its_place_and_a_button_that_has_moved_takes_no_press(
    tab, shared
):
    first, second = asking_agent(shared, "crows"), asking_agent(shared, "rooks")
    tab.visit("/")
    animations, sent = tab.context.new_cdp_session(tab), []
    animations.send("Animation.enable")
    animations.send("Animation.setPlaybackRate", {"playbackRate": 0})
    tab.on("request", lambda each: each.method == "POST" and sent.append(each))
    row = request(tab, "Publish rooks?")
    place = row.bounding_box()
    tab.mouse.move(5, 5)
    first.cancel()
    expect(request(tab, "Publish crows?")).to_contain_text("Cancelled by")
    assert row.bounding_box() == place

    go_away(tab)
    expect(request(tab, "Publish crows?")).to_have_count(0)
    point_at(tab, button(row, "Approve"))
    click(tab)
    animations.send("Animation.setPlaybackRate", {"playbackRate": 1})
    button(row, "Reject").click()
    expect(row).to_contain_text("Rejected task")
    assert (len(sent), answers(second)) == (1, ["reject"])


@pytest.mark.slow
def test_no_argument_is_out_of_sight_above_approve(tab, shared):
    task = shared.task("agent", "line\n" * 40, approval=True)
    for path in ("/", "/task"):
        tab.visit(path, id=task.id)
        assert tab.locator(".about").evaluate("box => box.scrollHeight == box.clientHeight")


@pytest.mark.slow
def test_double_clicks_submit_one_task_and_pause_for_good(tab, shared):
    queue = unique("slow")
    tab.visit("/submit", handler="part")
    slow_down(tab, 200)
    tab.get_by_label("number").fill("1")
    tab.get_by_text("Options").click()
    tab.get_by_label("queue", exact=True).fill(queue)
    button(tab, "Submit").dblclick(delay=50)
    expect(tab.locator("h1")).to_have_text("part")
    assert len(list(shared.app.list(queue=queue))) == 1

    tab.visit("/queues")
    row = tab.locator("tr", has_text=queue)
    point_at(tab, button(row, "Pause"))
    with tab.expect_response(lambda response: "rtq-refresh" in response.request.headers):
        click(tab)
    expect(row).to_contain_text(f"Paused {queue}")
    click(tab)
    tab.mouse.move(0, 0)
    expect(button(row, "Resume")).to_be_visible()


@pytest.mark.slow
def test_a_change_whose_answer_is_lost_says_so_and_then_says_what_happened(tab, shared):
    task = asking_agent(shared, "owls")
    tab.visit("/")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    # The last route comes first. Being signed out meanwhile says nothing about the change.
    signed_out = {"status": 401, "json": {"message": "This console needs its token."}}
    tab.route("**/task/approve", lambda route: route.fulfill(**signed_out), times=1)
    tab.route("**/task/approve", lose_the_answer, times=1)
    row = request(tab, "Publish owls?")
    button(row, "Approve").click()
    expect(row).to_contain_text("This may have been done")
    expect(row).to_contain_text(f"Approved task {task.id}")
    assert answers(task) == ["approve"]


@pytest.mark.slow
def test_a_change_while_redis_is_stalled_is_not_made_and_says_so(tab, shared):
    task = asking_agent(shared, "moths")
    tab.visit("/task", id=task.id)
    shared.server.process.send_signal(signal.SIGSTOP)
    try:
        button(tab, "Approve").click()
        expect(request(tab, "moths")).to_contain_text("Nothing was sent")
    finally:
        shared.server.process.send_signal(signal.SIGCONT)
    assert answers(task) == []


@pytest.mark.slow
def test_a_search_and_a_bulk_change_go_on_when_redis_is_back(tab, shared):
    queue = unique("idle")
    task = shared.task("part", 1, queue=queue)
    tab.visit("/bulk", verb="cancel", queue=queue)
    search = tab.context.new_page()
    with redis_away(shared):
        search.goto(f"{shared.bases['alone']}/find?text={task.id}")
        button(tab, "Cancel 1 task").click()
        for page in (search, tab):
            expect(page.locator("#problem")).to_contain_text("Redis is away")
    expect(search.locator("h1")).to_have_text("part")
    expect(tab.locator("#change")).to_contain_text("Cancelled 1 task")
    expect(tab.locator("#banner")).to_be_hidden()


@pytest.mark.slow
def test_a_login_that_has_expired_is_named_and_the_note_stays(tab, shared):
    asking_agent(shared, "bats")
    tab.visit("/")
    tab.route("**/task/approve", lambda route: route.fulfill(status=302, headers={"Location": "/"}))
    row = request(tab, "Publish bats?")
    row.get_by_label("Note").fill("go on")
    button(row, "Approve").click()
    expect(row).to_contain_text("You are no longer signed in. Sign in")
    expect(row.get_by_label("Note")).to_have_value("go on")


@pytest.mark.slow
def test_a_half_typed_note_stays_and_says_who_answered(tab, shared):
    task = asking_agent(shared, "newts")
    tab.visit("/task", id=task.id)
    row = request(tab, "Publish newts?")
    row.get_by_label("Note").fill("not ye")
    task.cancel()
    expect(row).to_contain_text(re.compile("Cancelled by .* Your note has not been sent"))
    expect(row.get_by_label("Note")).to_have_value("not ye")


@pytest.mark.slow
def test_tab_stays_in_a_dialog_and_the_dialog_keeps_to_the_failure_that_it_showed(tab, shared):
    task = shared.task("part", 1, queue=unique("idle"))
    task.cancel()
    tab.visit("/task", id=task.id)
    button(tab, "Retry with changes…").click()
    dialog = tab.get_by_role("dialog")
    dialog.get_by_label("Note").fill("again")
    for key in ["Tab"] * 6 + ["Shift+Tab"] * 6:
        tab.keyboard.press(key)
        assert dialog.evaluate("dialog => dialog.contains(document.activeElement)")

    task.retry()
    task.cancel()
    tab.evaluate("refresh()")
    button(dialog, "Retry").click()
    expect(dialog).to_contain_text("was cancelled by")
    expect(dialog.get_by_label("Note")).to_have_value("again")
