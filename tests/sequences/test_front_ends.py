"""Sequences in the CLI and in plans."""

import json

import pytest

from rtq._attempts import writes
from tests.sequences.test_line import save
from tests.support import writes as calls


@pytest.fixture
def chat(real_rig):
    """One turn has completed, the next asks a question, and two more wait."""
    rig = real_rig
    tasks = rig.add_many(4, sequence="chat <1>", tenant="acme")
    claim = rig.one()
    rig.write(claim, writes.Emit(b"\xa5hello", total=1))
    save(rig, claim, {"said": "<b>hi</b>", "api_token": "hunter22"})
    calls.suspend(rig, rig.one(), calls.ask("Send it?"))
    return tasks


def test_why_names_the_task_ahead_and_what_holds_that_up(chat, cli):
    said = cli("why", chat[3].id).stdout
    assert f"where task {chat[1].id} has the turn. Task {chat[2].id} is just ahead of it." in said
    assert f"rtq approve {chat[1].id}" in said


def test_tasks_are_chosen_by_their_sequence(chat, real_rig, cli):
    others, ids = [real_rig.add(), real_rig.add(sequence="chat")], {task.id for task in chat}
    listed = json.loads(cli("list", "--sequence", "chat <1>", "--json").stdout)
    assert {each["id"] for each in listed} == ids
    assert {info.id for info in real_rig.app.list(sequence="chat <1>")} == ids
    cli("cancel", "--sequence", "chat <1>", "--yes")
    states = [task.info().state for task in chat + others]
    assert states == ["completed", *["cancelled"] * 3, "ready", "ready"]


def test_the_commands_show_a_sequence_without_its_secrets(chat, cli):
    assert "chat <1>" in cli("sequence", "list", "--tenant", "acme").stdout
    assert json.loads(cli("sequence", "list", "--json").stdout)[0]["waiting_count"] == 2
    shown = cli("sequence", "show", "chat <1>").stdout
    assert all(task.id in shown for task in chat)
    data = json.loads(cli("sequence", "show", "chat <1>", "--json").stdout)
    assert (data["state"]["api_token"], data["current"]) == ("***", chat[1].id)
    streamed = cli("sequence", "stream", "chat <1>").output
    assert streamed == f"hello\n--- task {chat[0].id}: completed ---\n[question 1: Send it?]\n"
    lines = cli("sequence", "stream", "chat <1>", "--json").stdout.splitlines()
    after = json.loads(lines[1])["cursor"]
    rest = cli("sequence", "stream", "chat <1>", "--json", "--after", after).stdout
    assert rest.splitlines() == lines[2:]


def test_the_commands_cancel_and_delete(chat, cli, real_rig):
    assert json.loads(cli("sequence", "cancel", "chat <1>", "--json").stdout)["changed"]
    assert chat[3].info().state == "cancelled"
    cli("sequence", "delete", "chat <1>", input="n\n", status=1)
    assert real_rig.app.sequence("chat <1>").info().state
    cli("sequence", "delete", "chat <1>", "--yes")
    assert cli("sequence", "list").stdout == "There are no sequences.\n"
    assert "sequence chat <1> deleted by" in cli("events").stdout


def test_a_plan_s_tasks_join_in_their_order(real_rig, cli):
    listed = [{"handler": "job", "priority": priority} for priority in (0, 9, 5)]
    plan = {"defaults": {"sequence": "s"}, "tasks": listed}
    ids = cli("submit", "--file", "-", input=json.dumps(plan)).stdout.split()
    refused = cli("submit", "job", "--sequence", "s", "--if-busy", "reject", status=2)
    assert "is busy" in refused.stderr
    assert real_rig.drain() == ids
