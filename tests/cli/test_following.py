"""logs and stream."""

import json
import logging

import pytest

import rtq
from rtq._attempts.writes import Emit
from rtq._cli import follow
from rtq._codec import values
from rtq._store import tasks
from tests.support.meter import SCRIPTS, calls
from tests.support.waiting import finished, until


@pytest.fixture
def talk(app, play):
    @app.task
    def talk(naps=0):
        ctx = rtq.current()
        print("half a ", end="")
        ctx.emit("token")
        ctx.emit({"é": [1]})
        logging.getLogger("agent").warning("careful")
        for number in range(naps):
            ctx.sleep(1)
            if number % 2:
                print("woke", number)

    play.drain()
    return talk


def test_stream_prints_what_is_stored_and_returns(cli, play, talk):
    task = talk.enqueue(1)
    assert cli("stream", task.id).output == ""
    play.drain()
    assert task.info().state == "pending"
    assert cli("stream", task.id).stdout == 'half a \ntoken\n{"é": [1]}\nWARNING agent: careful\n'


def test_stream_prints_tokens_as_running_text(app, cli, play):
    @app.task
    def answer():
        for token in ("To", " be", ",\n", "or", " not"):
            rtq.current().emit(token)
            print(token.upper(), end="", flush=True)
        rtq.current().emit(3)
        rtq.current().emit("postgres://app:hun")
        rtq.current().emit("ter2@db")

    task = answer.enqueue()
    play.drain()
    said = "To be,\nTO BE,\nor not\nOR NOT\n3\npostgres://app:***@db\n"
    assert cli("stream", task.id).stdout == said


def test_stream_keeps_lines_whole_when_tokens_arrive_one_at_a_time(app, cli, play, monkeypatch):
    @app.task
    def answer():
        for token in ("To", " be,\n", "or", " not"):
            rtq.current().emit(token)
            print(token.upper(), end="", flush=True)

    def one_at_a_time(printer, entries, print_batch=follow.Printer.print):
        for entry in entries:
            print_batch(printer, [entry])

    task = answer.enqueue()
    play.drain()
    monkeypatch.setattr(follow.Printer, "print", one_at_a_time)
    assert cli("stream", task.id, "--follow").stdout == "To be,\nTO BE,\nor not\nOR NOT\n"


def test_stream_goes_on_after_a_cursor(cli, play, talk):
    def entries(*more):
        return [*map(json.loads, cli("stream", task.id, "--json", *more).stdout.splitlines())]

    task = talk.enqueue(1)
    play.drain(skip_waits=True)
    found = entries()
    kinds = ["attempt", "output", "emit", "emit", "output", "attempt"]
    assert [entry["kind"] for entry in found] == kinds
    assert entries("--after", found[2]["cursor"], "--follow") == found[3:]
    assert entries("--after", found[-1]["cursor"]) == []
    assert cli("stream", task.id).stderr == "--- attempt 2 ---\n"
    assert "--after" in cli("stream", task.id, "--after", "junk", status=2).stderr
    cli("stream", "nobody", status=2)


def test_stream_reads_every_page_and_marks_a_gap(rig, cli):
    task, claim = rig.add(), rig.one()
    for number in range(3, 1000):
        rig.write(claim, Emit(values.pack(number), total=number))
    result = cli("stream", task.id)
    assert result.stdout.split() == [*map(str, range(3, 1000))]
    assert "no longer stored" in result.stderr


def test_logs_has_every_stored_attempt_of_a_handler(cli, play, talk):
    task = talk.enqueue(12)
    play.drain(skip_waits=True)
    result = cli("logs", task.id, "--follow")
    woke = "".join(f"woke {number}\n" for number in range(1, 12, 2))
    assert result.stdout == f"half a WARNING agent: careful\n{woke}"
    assert [line.split()[2] for line in result.stderr.splitlines()] == [*map(str, range(1, 14, 2))]
    assert cli("logs", task.id, "--attempt", 3).output == "woke 1\n"


@pytest.mark.parametrize(
    ("words", "plan", "is_stored"),
    [
        (["talk", "--no-capture-output"], None, False),
        (["quiet"], None, False),
        (["quiet", "--capture-output"], None, True),
        (["--file", "-"], "{handler: talk, capture_output: no, max_steps: 5.0}", False),
        (["--file", "-"], "{defaults: {capture_output: yes}, tasks: [{handler: quiet}]}", True),
    ],
)
def test_capture_can_be_chosen_at_submit(app, cli, play, talk, words, plan, is_stored):
    app.task(name="quiet", capture_output=False)(lambda: print("hi"))
    play.drain()
    id = cli("submit", *words, input=plan).stdout.strip()
    play.drain()
    result = cli("logs", id)
    assert (bool(result.stdout), "No output is stored" not in result.stderr) == (is_stored,) * 2


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["logs", "stream"])
def test_following_wakes_on_hints_alone(rig, fleet, server, verb):
    patient = f"import {tasks.__name__} as t; t._LOOK_AGAIN_SECONDS = 600; import rtq.__main__"
    task, claim = rig.add(), rig.one()
    rig.update(claim, "print", b"one\n", 4)
    follower = fleet.start(verb, task.id, "--follow", python=["-c", patient])
    follower.says("one")
    until(lambda: server.client.execute_command("PUBSUB", "SHARDCHANNELS"))
    before = calls(server, *SCRIPTS)
    assert fleet.start("--version").wait(30) == 0  # Time passes.
    assert calls(server, *SCRIPTS) - before <= 4
    rig.fail(claim)
    rig.update(claim := rig.one(), "print", b"two\n", 4)
    follower.says("two")
    rig.complete(claim)
    assert follower.wait(30) == 0
    assert follower.log == "one\n--- attempt 2 ---\ntwo\n"


@pytest.mark.slow
def test_a_command_emits_through_rtq_attempt(fleet, cli):
    fleet.worker("--allow-commands", app=None)
    script = "rtq attempt emit '{\"n\": 1}' && printf 'plain words' | rtq attempt emit -"
    id = cli("submit", "--", "sh", "-c", script).stdout.strip()
    printed = cli("stream", id, "--follow", "--json").stdout
    entries = [json.loads(line) for line in printed.splitlines()]
    assert [e["value"] for e in entries if e["kind"] == "emit"] == [{"n": 1}, "plain words"]
    assert finished(fleet.app.get(id)).state == "completed"
