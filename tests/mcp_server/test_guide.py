"""The app, the client's settings and the plan of docs/guides/hand-over-from-a-chat.md."""

import json

import pytest

from tests.test_docs import blocks

GUIDE = "docs/guides/hand-over-from-a-chat.md"


@pytest.mark.slow
def test_an_assistant_hands_the_work_over(server, fleets, connect):
    settings, plan = map(json.loads, blocks(GUIDE, "json"))
    fleet = fleets(server.url, "mcp")
    (fleet.folder / "tasks.py").write_text(blocks(GUIDE, "python")[0])
    fleet.worker(app="tasks:app", cwd=fleet.folder)
    command, *flags = settings["mcpServers"]["rtq"]["args"]
    assert command == "mcp"
    assistant = connect(*flags, url=server.url)

    assert "Count the words in a text." in json.dumps(assistant("list_handlers"))
    submitted = assistant("submit", plan=plan)
    assert (submitted["run"], submitted["budget"]) == ("count", 20)
    assert assistant.follow(submitted)["state"] == "completed"
    assert fleet.app.get("count/quote").result() == 4
