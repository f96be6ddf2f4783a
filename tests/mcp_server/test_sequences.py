"""What an assistant can do with a sequence."""

import pytest

pytestmark = pytest.mark.slow


def test_it_reads_and_cancels_a_sequence(fleet, plain):
    first = {"handler": "listen", "id": "talk-1", "sequence": "talk"}
    plain.submit(first, {"handler": "echo", "args": [1], "id": "talk-2", "sequence": "talk"})
    assert plain("explain", id="talk-2")["sequence"] == "talk"
    assert len(plain("list_tasks", sequence="talk")["tasks"]) == 2
    assert not plain("list_tasks", sequence="other").get("tasks")
    read = plain("read_sequence", sequence="talk")
    assert read["summary"] == "Task talk-1 has the turn. Behind it: 1 task."
    assert "talk-2 echo, pending" in read["untrusted"]
    assert plain("cancel", sequence="talk")["done"] == "Cancelled the tasks of talk."
    assert fleet.app.get("talk-2").info().state == "cancelled"
