"""The program of docs/guides/tracing.md makes the trace that the guide draws."""

import json
import re

import pytest

from tests.test_docs import blocks

GUIDE = "docs/guides/tracing.md"


@pytest.mark.slow
def test_each_span_is_inside_the_one_drawn_above_it(fleet):
    (fleet.folder / "tasks.py").write_text(blocks(GUIDE, "python tasks.py")[0])
    script = fleet.start(python=["tasks.py"], cwd=fleet.folder)
    assert script.wait(60) == 0
    worker = fleet.start("worker", "tasks:app", "--burst", cwd=fleet.folder)
    assert worker.wait(60) == 0

    printed = re.findall(r"^\{$.*?^\}$", script.log + worker.log, re.M | re.S)
    child_of = {span["parent_id"]: span for span in map(json.loads, printed)}
    chain, parent = [], None
    while span := child_of.get(parent):
        chain.append(span["name"])
        parent = span["context"]["span_id"]
    assert chain == [line.lstrip(" └") for line in blocks(GUIDE, "text")[0].splitlines()]
    assert len(printed) == len(chain)
