"""docs/tutorial.md, followed as it is written, with real processes."""

import os
import re
import shlex
import signal
import subprocess

import pytest

from tests.support.processes import ROOT
from tests.support.rig import waits
from tests.support.servers import free_port
from tests.support.waiting import until

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/tutorial.md").read_text()

# For model.py: it thinks only in the call that the reader is to kill, and then until it is killed.
HASTE = """
import sys, types, rtq

def think(seconds, sleep=time.sleep):
    ctx, prompt = rtq.current(), sys._getframe(1).f_locals["prompt"]
    if (ctx.id, ctx.attempt) == ("crash", 1) and prompt.startswith("expand"):
        sleep(600)

time = types.SimpleNamespace(sleep=think)
"""


class Reader:
    def __init__(self, fleet):
        self.fleet, self.folder = fleet, fleet.folder / "agent"
        self.folder.mkdir()
        self._files = iter(re.findall(r"^```python (\S+)\n(.*?)^```", PAGE, re.M | re.S))
        self._commands = iter(re.findall(r"^\$ (.*)", PAGE[PAGE.index("## 2.") :], re.M))

    def save(self, *, in_place_of=None, plus=""):
        name, code = next(self._files)
        file = self.folder / name
        before = file.read_text() if file.exists() else ""
        file.write_text((before.partition(in_place_of)[0] if in_place_of else before) + code + plus)

    def command(self):
        return shlex.split(next(self._commands))

    def type(self, command=None):
        options = {"env": os.environ | self.fleet.env, "cwd": self.folder, "text": True}
        return subprocess.check_output(
            command or self.command(), stderr=subprocess.STDOUT, **options
        )


@pytest.fixture
def reader(fleets):
    return Reader(fleets(f"redis://127.0.0.1:{free_port()}"))


def test_the_tutorial_does_what_it_says(reader):
    fleet, app = reader.fleet, reader.fleet.app

    def save_and_reload(**how):
        restarts = dev.log.count(" is ready")
        reader.save(**how)
        until(lambda: dev.log.count(" is ready") > restarts)

    reader.save(plus=HASTE)
    reader.save()
    dev = fleet.start(*reader.command()[1:], "--url", fleet.url, cwd=reader.folder)
    try:
        dev.says("?token=")
        dev.says(" is ready")
        reader.type()
        assert "<expand <outline owls>>" in reader.type()

        save_and_reload(in_place_of="@app.task")
        reader.type()
        (pid,) = until(lambda: re.findall(r"expand <outline bats>' in process (\d+)", dev.log))
        os.kill(int(pid), signal.SIGKILL)
        reader.type()
        assert "crashed" in reader.type()
        assert dev.log.count("paying for 'outline bats'") == 1

        save_and_reload()
        reader.type()
        reader.type()
        why = reader.command()
        until(lambda: "breaker of llm" in reader.type(why))
        reader.type()
        reader.type()
        assert app.get("storm").info().failures == 0

        save_and_reload()
        reader.type()
        assert "magazine" in reader.type()
        until(lambda: [kind for kind, _ in waits(app.get("issue-1"))] == ["question"])
        reader.type()
        reader.type()
        assert (len(app.get("issue-1").result(0)), app.get_run("issue-1").info().spent) == (3, 0.21)
    finally:
        dev.stop()

    reader.save()
    assert reader.command()[:2] == ["pip", "install"]
    assert "1 passed" in reader.type()
