"""examples/research, run as a newcomer runs it."""

import os
import pty
import re
import subprocess
import sys
import threading
import urllib.request

import pytest

from examples.research.mock_model import NAME, MockModel
from tests.support.processes import ROOT
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Returns the story's process, and a function that reads what it has said."""
    monkeypatch.delenv("RESEARCH_MODEL", raising=False)
    monkeypatch.delenv("RESEARCH_LIBRARY", raising=False)
    log, started = tmp_path / "said", []

    def start(stdin):
        with log.open("w") as file:
            argv = [sys.executable, ROOT / "examples/research/story.py"]
            started.append(subprocess.Popen(argv, stdin=stdin, stdout=file, stderr=file))
        return started[0], log.read_text

    yield start
    started[0].terminate()
    started[0].wait()
    print(log.read_text())


@pytest.mark.slow
def test_the_story_with_a_person_at_the_terminal(start):
    keyboard, terminal = pty.openpty()
    story, said = start(terminal)
    os.write(keyboard, b"add a date\n\n")
    until(lambda: story.poll() is not None or "Press Enter to stop" in said(), 300)
    assert "The breaker opened after" in said()
    assert "Failures charged: 0." in said()
    assert said().count("orphaned, completed") == 3
    assert "The model answered 9 requests, of which 0 were repeats." in said()
    assert "# How work survives, draft 2" in said()
    (spent,) = re.findall(r"5 completed; spent (0\.\d+) of 1\.", said())
    assert float(spent) > 0

    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    page = browser.open(re.search(r"http://\S+", said())[0]).read().decode()
    assert page.count("investigate") >= 3
    shown = re.search(r"Spent\s+([\d.]+)", page)[1]
    assert float(shown) == pytest.approx(float(spent), abs=1e-6)  # It is rounded.
    os.write(keyboard, b"\n")
    assert story.wait(60) == 0
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.slow
def test_the_story_with_a_provider_from_the_setting(start, monkeypatch):
    with MockModel() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.05,), daemon=True).start()
        settings = {"RESEARCH_MODEL": NAME, "OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "x"}
        for name, value in (settings | {"NO_PROXY": "*", "no_proxy": "*"}).items():
            monkeypatch.setenv(name, value)
        story, said = start(subprocess.DEVNULL)
        assert story.wait(300) == 0
        provider.shutdown()
    assert "this script approves" in said()
    assert "5 completed; spent 0." in said()
    assert len(provider.answered) >= 8
