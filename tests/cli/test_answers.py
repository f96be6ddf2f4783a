"""send, approve and reject."""

import json

import pytest

import rtq
from rtq._cli import change
from tests.support.rig import waits


@pytest.fixture
def listener(app, play):
    @app.task
    def listen(count):
        return [rtq.current().receive("go").value for _ in range(count)]

    return listen


@pytest.fixture
def asker(app, play):
    @app.task
    def ask(*questions):
        return [[(answer := rtq.current().ask(each)).approved, answer.note] for each in questions]

    return ask


def test_a_value_is_json_if_it_is_json(cli, play, listener):
    task = listener.enqueue(6)
    assert cli("send", task.id, "go").stdout == f"Sent go to task {task.id}.\n"
    play.drain()
    cli("send", task.id, "go", '{"a": [1]}')
    cli("send", task.id, "go", "plain words")
    cli("send", task.id, "go", "-", input='"piped"\n')
    cli("send", task.id, "go", "--", "-5")
    assert json.loads(cli("send", task.id, "go", "", "--json").stdout)["changed"] == [task.id]
    play.drain()
    assert task.result(0) == [None, {"a": [1]}, "plain words", "piped", -5, ""]


def test_a_repeated_key_is_dropped(cli, play, listener):
    task = listener.enqueue(2)
    for value, key in [(1, "a"), (2, "a"), (3, "b")]:
        cli("send", task.id, "go", value, "--key", key)
    play.drain()
    assert task.result(0) == [1, 3]


def test_a_signal_that_cannot_be_sent_says_why(cli, listener):
    task = listener.enqueue(1)
    assert "too large" in cli("send", task.id, "go", "-", input="x" * 17_000_000, status=2).stderr
    assert "not text" in cli("send", task.id, "go", "-", input=b"\xff\xfe", status=2).stderr
    assert "no spaces" in cli("send", task.id, "two words", status=2).stderr
    assert "no task 'nobody'" in cli("send", "nobody", "go", status=1).stderr
    task.cancel()
    assert "retry it first" in cli("send", task.id, "go", status=1).stderr


def test_questions_are_answered_one_at_a_time(cli, play, asker):
    task = asker.enqueue("First?", "Second?")
    play.drain()
    cli("reject", task.id, "--dry-run")
    cli("approve", task.id, "--question", "1", "--note", "fine")
    play.drain()
    assert "but question 2" in cli("reject", task.id, "--question", "1", status=1).stderr
    assert cli("reject", task.id).stdout == f"Rejected task {task.id}.\n"
    play.drain()
    assert task.result(0) == [[True, "fine"], [False, None]]


def test_questions_are_counted_from_one_and_no_id_is_used_twice(app, cli, play):
    @app.task
    def publish():
        ctx = rtq.current()
        for number in range(6):
            ctx.step("write", int, number)
        ctx.ask("Publish?")
        ctx.ask("Announce?")

    task = publish.enqueue()
    play.drain()
    assert cli("why", task.id).stdout.endswith(f"Next: rtq approve {task.id} --question 1\n")
    task.approve(question="1")
    play.drain()
    assert waits(task) == [("question", "2")]

    task.cancel()
    task.retry(from_step=1)
    play.drain()
    for stale in "1", "2", "q7":
        assert "but question 3" in cli("approve", task.id, "--question", stale, status=1).stderr
    task.cancel()
    asked = [entry.value["id"] for entry in task.stream() if entry.kind == "question"]
    events = json.loads(cli("events", "--json").stdout)
    told = [each["details"]["question"] for each in events if each["kind"] == "approval_needed"]
    assert asked == sorted(told) == ["1", "2", "3"]


@pytest.mark.parametrize("by", [["--all"], ["--unapproved"], ["--name", "ask"]])
def test_a_filter_shows_the_questions_and_answers_them(cli, play, asker, listener, by):
    tasks = [asker.enqueue("Ship?") for _ in range(2)]
    gated = asker.using(approval=True).enqueue()
    child = asker.using(approval=True, after=gated).enqueue()
    other = listener.enqueue(1)
    play.drain()
    assert '2  pending ask in default, asking "Ship?"' in cli("reject", *by, input="y\n").stderr
    play.drain()
    assert [task.result(0) for task in tasks] == [[[False, None]]] * 2
    assert gated.info().state == "cancelled"
    assert child.info().state == ("failed" if by == ["--unapproved"] else "cancelled")
    assert waits(other) == [("signal", "go")]


def test_a_filter_can_name_the_question(cli, play, asker):
    first, second = (asker.enqueue("First?", "Second?") for _ in range(2))
    play.drain()
    second.approve()
    play.drain()
    printed = cli("approve", "--all", "--question", "1", "--yes", "--json").stdout
    assert json.loads(printed)["changed"] == [first.id]


@pytest.mark.parametrize("listed", ["a question", "an approval"])
def test_a_filter_answers_no_question_newer_than_its_list(cli, play, asker, monkeypatch, listed):
    task = asker.using(approval=listed == "an approval").enqueue("Harmless?", "Drop the table?")
    play.drain()

    def someone_else_answers_meanwhile(prompt):
        task.approve()
        return play.drain()

    monkeypatch.setattr(change, "confirm", someone_else_answers_meanwhile)
    assert "no longer asks" in cli("approve", "--all", status=1).stderr
    assert [kind for kind, _ in waits(task)] == ["question"]


def test_a_task_may_send_but_not_answer(cli, play, asker):
    task, env = asker.enqueue("Ship?"), {"RTQ_TASK_ID": "other"}
    play.drain()
    cli("send", task.id, "go", env=env)
    assert "for people" in cli("reject", task.id, env=env, status=2).stderr
