"""JSON that rtq cannot hold is refused, and never taken for text."""

import base64

import pytest

from rtq._codec.json_input import json_or_text

DEEP = "[" * 5000 + "]" * 5000
REFUSED = [
    (DEEP, "nested more than 64 deep"),
    ('{"a":' * 900 + "1" + "}" * 900, "nested more than 64 deep"),
    ("9" * 5000, "a number of over 4,300 digits"),
]


def test_each_command_refuses_it(app, cli, play):
    @app.task
    def take(value, words: str = ""):
        pass

    play.drain()
    task = take.enqueue(1)
    for text, cause in REFUSED:
        for command in (["send", task.id, "go"], ["submit", "take"], ["attempt", "emit"]):
            assert cause in cli(*command, text, status=2).stderr
    assert (task.info().unread_signals, len(list(app.list()))) == (0, 1)
    cli("submit", "take", 1, DEEP, "--id", "as-text")
    assert app.get("as-text").info().args == [1, DEEP]


def test_so_are_plans_and_cursors(cli, tmp_path):
    for name, plan in {"a.json": f'{{"tasks": {DEEP}}}', "a.yaml": f"tasks: {DEEP}"}.items():
        (tmp_path / name).write_text(plan)
        assert "nested" in cli("submit", "--file", tmp_path / name, status=2).stderr
    cursor = base64.urlsafe_b64encode(DEEP.encode()).decode()
    assert "the cursor" in cli("list", "--cursor", cursor, status=2).stderr


@pytest.mark.parametrize("text", ["[1, 2", "[[urgent]]", "007", ""])
def test_what_is_not_json_is_still_text(text):
    assert json_or_text("the value", text) == text
