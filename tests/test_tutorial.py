"""docs/tutorial.md, followed as it is written, with real processes."""

import os
import re
import shlex
import subprocess

import pytest

from tests.support.processes import ROOT
from tests.support.servers import free_port
from tests.support.waiting import until

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/tutorial.md").read_text()
LESSON = PAGE[PAGE.index("## 2.") :]

# For model.py: it takes no time to think.
HASTE = """
import types
time = types.SimpleNamespace(sleep=lambda seconds: None)
"""


def plain_lines(text):
    """Without what differs from run to run: durations, and so the widths of columns."""
    timeless = re.sub(r"\b[\d.]+m?s\b( ago)?|\bjust now\b", "TIME", text)
    return [" ".join(line.split()) for line in timeless.splitlines()]


def shows(printed, promised):
    """Are the page's lines among the printed ones, in the same order?"""
    rest = iter(plain_lines(printed))
    patterns = (re.escape(line).replace(re.escape("..."), ".*") for line in plain_lines(promised))
    return all(any(re.fullmatch(pattern, line) for line in rest) for pattern in patterns)


class Reader:
    def __init__(self, fleet):
        self.fleet, self.folder = fleet, fleet.folder / "agent"
        self.folder.mkdir()
        self._files = iter(re.findall(r"^```python (\S+)\n(.*?)^```", LESSON, re.M | re.S))
        self.commands = iter(re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", LESSON, re.M))

    def save(self, *, in_place_of=None, plus=""):
        name, code = next(self._files)
        file = self.folder / name
        before = file.read_text() if file.exists() else ""
        file.write_text((before.partition(in_place_of)[0] if in_place_of else before) + code + plus)

    def _run(self, command):
        options = {"env": os.environ | self.fleet.env, "cwd": self.folder, "text": True}
        return subprocess.check_output(shlex.split(command), stderr=subprocess.STDOUT, **options)

    def type(self, count=1):
        for _ in range(count):
            command, promised = next(self.commands)
            printed = self._run(command)
            assert shows(printed, promised), f"$ {command}\n{printed}"

    def look(self):
        """Repeat a command that only reads, since a person types more slowly than this test."""
        command, promised = next(self.commands)
        until(lambda: shows(self._run(command), promised), 60)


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
    command, promised = next(reader.commands)
    dev = fleet.start(*shlex.split(command)[1:], "--url", fleet.url, cwd=reader.folder)
    try:
        until(lambda: shows(dev.log, promised), 60)
        reader.type()

        save_and_reload(in_place_of="@app.task")
        reader.type(3)
        paid = re.findall(r"paying for '(\w+) .*bats", dev.log)
        assert paid == ["outline", "expand", "expand"]

        save_and_reload()
        reader.type(2)
        reader.look()
        reader.type(2)
        assert app.get("storm").info().failures == 0

        save_and_reload()
        reader.type()
        reader.look()
        reader.look()
        reader.type(2)
        assert app.get_run("issue-1").info().spent == 0.21
    finally:
        dev.stop()

    reader.save()
    reader.type()
    assert next(reader.commands, None) is None
