"""examples/chat, copied elsewhere and used in Chromium."""

import shutil

import httpx
import psutil
import pytest

from tests.support.nginx import NAME, chromium
from tests.support.processes import ROOT, is_running
from tests.support.servers import free_port
from tests.support.waiting import until

pytestmark = pytest.mark.slow

OFFER = "Of course. Let me hold a table for two, tonight at eight. "
# The example, with pauses that last while a file is there, so that a kill lands inside a step.
PAUSING = """
import pathlib, time, types
import agent
from tests.support.waiting import until

def pause(seconds):
    flag = pathlib.Path("pause-booking" if seconds == 1 else "pause-model")
    until(lambda: not flag.exists(), 100)

agent.time, app = types.SimpleNamespace(sleep=pause), agent.app
"""


@pytest.fixture
def folder(tmp_path):
    leftovers = shutil.ignore_patterns(".rtq", "bookings")
    return shutil.copytree(ROOT / "examples/chat", tmp_path / "chat", ignore=leftovers)


def test_a_chat_outlives_its_workers_and_its_server(fleet, folder):
    (folder / "pausing.py").write_text(PAUSING)
    port = free_port()

    def worker():
        options = {"app": "pausing:app", "cwd": folder, "env": {"PYTHONPATH": str(ROOT)}}
        return fleet.worker("--heartbeat-ttl", 2, **options)

    def server(key):
        options = {"python": ["-m", "uvicorn"], "cwd": folder, "env": {"RTQ_API_KEY": key * 32}}
        process = fleet.start("web:site", "--port", port, **options)
        process.says("Uvicorn running")
        return process

    def visit():
        page = browser.new_page()
        page.goto(f"http://{NAME}:{port}")
        page.wait_for_selector("body[data-credits]")
        return page

    def say(page, text):
        page.get_by_label("Message").fill(text)
        page.get_by_role("button", name="Send").click()
        until(lambda: text in page.locator(".said").all_text_contents())

    def answers():
        return page.locator(".answer").all_text_contents()

    def bookings():
        return sorted(each.read_text() for each in (folder / "bookings").iterdir())

    site, victim = server("a"), worker()
    with chromium() as browser:
        page = visit()
        (folder / "pause-model").touch()
        (folder / "pause-booking").touch()
        say(page, "Book a table")
        until(lambda: answers() == ["Of "])
        victim.kill()
        victim = worker()
        (folder / "pause-model").unlink()
        until(lambda: bookings() == ["held"])
        victim.kill()
        site.kill()
        site.wait()
        server("b")  # With another key, the page needs a new token.
        worker()
        (folder / "pause-booking").unlink()
        page.get_by_role("button", name="Approve").click()
        page.wait_for_selector(".completed")
        assert answers() == [f"{OFFER}The deposit is paid. See you tonight!"]
        assert bookings() == ["paid"]
        (turn,) = fleet.app.list(name="reply")
        assert [each.outcome for each in turn.attempts].count("orphaned") == 2

        for button, ending in ("Decline", ".failed"), ("Stop", ".cancelled"):
            say(page, f"Book another, which I {button}")
            page.wait_for_selector(".asking")
            page.get_by_role("button", name=button).click()
            page.wait_for_selector(ending)
        until(lambda: page.locator("#bookings .released").count() == 2)
        assert bookings() == ["paid", "released", "released"]

        # The model call that was killed cost a credit too, so six are left.
        for number in range(6):
            say(page, f"<img src=x> {number}")
            page.wait_for_selector(".open", state="detached")
        assert answers()[-1].startswith("You said “<img src=x> 5”")
        assert page.locator("img").count() == 0
        page.wait_for_selector("#capped")
        say(page, "One more")
        last = fleet.app.get(page.locator(".open").get_attribute("id"))
        until(lambda: "budget" in [wait.kind for wait in last.info().waiting_on])
        shown = answers()
        assert shown[-1] == ""
        page.reload()
        until(lambda: answers() == shown)

        stranger = visit()
        say(stranger, "Hello")
        stranger.wait_for_selector(".completed")
        assert stranger.locator("article").count() == 1
        token = stranger.evaluate("fetch('/account').then(each => each.json())")["token"]
        for path in f"sequences/{turn.sequence}/stream", f"tasks/{last.id}":
            assert stranger.goto(f"{page.url}rtq/v1/{path}?token={token}").status == 403


def test_one_command_starts_it_on_loopback_and_stops_it(fleet, folder):
    port, redis = free_port(), f"redis://127.0.0.1:{free_port()}"
    chat = fleet.start("--url", redis, python=[str(folder)], env={"PORT": str(port)})
    try:
        chat.says(f"running on http://127.0.0.1:{port}")
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            client.post("/messages", json={"text": "book"}).raise_for_status()
            until(lambda: client.get("/account").json()["bookings"] == ["held"], every=0.2)
        started = psutil.Process(chat.pid).children(recursive=True)
    finally:
        chat.stop()
    until(lambda: not any(is_running(each.pid) for each in started))
    assert "Traceback" not in chat.log
