"""Encryption, on real workers unless a test says otherwise."""

import base64
import itertools
import re
import zlib
from dataclasses import replace
from functools import partial
from string import Template

import psutil
import pytest

import rtq
from rtq import web
from rtq._codec.keys import Keys
from rtq._connections.ops import RawCommand
from rtq._operator.tasks import errors
from rtq._operator.tasks.failures import Tally
from rtq._store import tasks
from rtq._store.fleet import breakers
from tests.support.processes import ROOT
from tests.support.waiting import finished, outcomes, until
from tests.values.app import planted
from tests.values.fleets import APP, client, waits_for, worker
from tests.values.stores import new_key
from tests.web.visitor import Visitor

OLD, NEW = new_key(), new_key()


def planted_in(data):
    """Also looks inside base64 and zlib, which would hide text from a plain search."""
    forms = [data]
    for word in re.findall(rb"[A-Za-z0-9+/]{12,}", data):
        forms += (base64.b64decode(word[skip:][: (len(word) - skip) // 4 * 4]) for skip in range(4))
    for found in re.finditer(rb"\xc1rtqz", data):
        forms.append(zlib.decompressobj().decompress(data[found.end() :]))
    return set(re.findall(rb"planted-[a-z-]+", b" ".join(forms)))


def shows(task, words):
    return any(words in (each.error or "") for each in (*task.info().attempts, *task.steps()))


@pytest.mark.slow
@pytest.mark.parametrize("size", [0, 40_000])
def test_no_text_of_any_kind_is_ever_stored_in_the_clear(servers, fleets, folder, size):
    server = servers("appendonly yes", "appendfsync always", "rdbcompression no")
    fleet = fleets(server.url)
    process = worker(fleet, NEW, blobs=folder.url, args=["--allow-commands"])
    app = client(fleet, NEW, blobs=folder.url)
    in_chat = {"sequence": "chat"}
    task = app.handler("everything").using(**in_chat).enqueue(planted("argument", size), size)
    task.send("go", planted("signal", size))
    task.send("unread", planted("unread", size))
    question = waits_for(task, "question")
    assert (question.text, question.about) == (planted("question"), planted("about", size))
    assert task.info().progress == planted("progress")
    task.approve(planted("answer"))
    assert task.result(30) == [
        *(planted("argument", size), planted("step", size), "ValueError: planted-step-error"),
        *(planted("spawn", size), planted("signal", size), planted("answer")),
        planted("checkpoint", size),
    ]
    assert app.get(f"{task.id}-next").result(30) == planted("follow-up", size)
    assert task.info().attempts[0].error == "ValueError: planted-error"
    entries = list(task.stream())
    said = {kind: [e.value for e in entries if e.kind == kind] for kind in ("emit", "output")}
    assert said["emit"] == [planted("emit", size), planted("token")]
    assert re.findall("planted-[a-z]+", "".join(said["output"])) == ["planted-print", "planted-log"]
    assert [e.value["text"] for e in entries if e.kind == "question"] == [planted("question")]
    assert [e.value["note"] for e in entries if e.kind == "answer"] == [planted("answer")]

    missed = app.handler("broken").using(**in_chat).enqueue("value", planted("missed", size))
    finished(missed)
    missed.retry(planted("note"))
    assert finished(missed).actions[0].note == planted("note")
    assert app.sequence("chat").info().state == planted("state", size)
    state, missed_arguments = app.handler("read_state").using(**in_chat).enqueue().result(30)
    assert (state, missed_arguments[0]) == (planted("state", size), missed.info().args)
    assert missed.info().args == ["value", planted("missed", size)]
    in_sequence = itertools.takewhile(lambda e: e.kind != "end", app.sequence("chat").stream())
    assert [each.value for each in in_sequence if each.kind == "emit"] == said["emit"]

    undone = app.handler("everything").enqueue("", size)
    waits_for(undone, "signal")
    undone.cancel()
    undo = app.get(until(lambda: undone.steps()[0].undo_task))
    assert (finished(undo).state, undo.info().args) == ("completed", [planted("step", size)])

    debounced = app.handler("echo").using(unique="u", debounce="300ms")
    debounced.enqueue(planted("debounced", size))
    assert debounced.enqueue(planted("last", size)).result(30) == planted("last", size)
    app.schedules.put("put", app.handler("echo").prepare(planted("tick", size)), every="1s")
    ticked = until(lambda: app.schedules.get("put").last_task)
    assert app.get(ticked).result(30) == planted("tick", size)
    command = app.command.enqueue(["echo", planted("command")])
    assert [e.value for e in command.stream() if e.kind == "output"] == ["planted-command\n"]
    held = app.handler("diverge").enqueue()
    waits_for(held, "question")
    held.approve()
    waits_for(held, "signal")
    held.send("go")
    assert "step 's'" in waits_for(held, "fix").text
    for how in ("outage", "backoff", "once", "fatal"):
        tried = app.handler("end_a_try").using(tenant="acme").enqueue(how)
        until(partial(shows, tried, planted(f"try-{how}")))
    app.handler("meet_outage").enqueue()
    link = app._client.link
    assert "planted-probe" in until(lambda: link.run(breakers(["service"]))[0].probe_error)

    server.client.save()
    files = [each.read_bytes() for each in server.folder.rglob("*.*") if each.is_file()]
    stored = b"".join([*files, *folder.contents().values()])
    assert b"everything" in stored
    assert bool(folder.contents()) == bool(size)
    assert planted_in(stored) == set()
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    assert NEW not in process.log + str([each.cmdline() for each in family])
    assert NEW.encode() not in stored


@pytest.mark.slow
def test_the_guide_to_encryption_holds_no_run_and_repeats_nothing(fleet, folder):
    guide = (ROOT / "docs/guides/encryption.md").read_text()
    settings = re.findall("^RTQ_ENCRYPTION_KEYS=(.*)", guide, re.M)
    stages = [[], *(Template(it).substitute(OLD=OLD, NEW=NEW).split(",") for it in settings)]
    assert stages[-1] == [NEW, OLD]
    app, runs, running = client(fleet, NEW, OLD, blobs=folder.url), [], []
    for keys in stages:
        running.append(worker(fleet, *keys, blobs=folder.url))
        # The workers of two stages run side by side.
        for size in (10, 40_000):
            agent = client(fleet, *keys, blobs=folder.url).handler("agent")
            runs.append(app.get(agent.enqueue(2, size).id))
        for run in runs:
            waits_for(run, "signal")
        if running[1:]:
            running.pop(0).stop()
    for run in runs:
        run.send("go")
    for run in runs:
        assert run.result(30) is True
        assert "held" not in outcomes(run)
        assert [e.value for e in run.stream() if e.kind == "emit"] == ["begun", "resumed"]
        assert len(fleet.ledger("tool", run)) == 2


@pytest.mark.slow
def test_a_worker_without_the_key_holds_the_task_until_one_has_it(fleet, cli):
    app = client(fleet, NEW, OLD)
    first = worker(fleet, NEW, args=["--build", "v1"])
    resumed = client(fleet).handler("agent").enqueue(1, 10)
    waits_for(resumed, "signal")
    first.stop()
    worker(fleet, OLD, args=["--build", "v1"])
    fresh = app.handler("echo").enqueue("text")
    resumed.send("go")
    for task in (fresh, app.get(resumed.id)):
        assert Keys([NEW]).ids[0] in waits_for(task, "fix").text
        assert task.info().failures == 0
    assert fresh.info().hold.builds == [f"v1+{Keys([OLD]).ids[0]}"]
    why = cli("why", fresh.id).output
    assert "Give the workers the key" in why
    assert "code" not in why
    assert "--from-step" not in why
    worker(fleet, OLD, NEW, args=["--build", "v1"])
    assert (fresh.result(30), app.get(resumed.id).result(30)) == ("text", True)


@pytest.mark.slow
def test_a_reader_without_the_key_sees_encrypted(fleet, cli, monkeypatch):
    worker(fleet, NEW)
    app = client(fleet, NEW)
    failed = [app.handler("broken").enqueue(kind) for kind in ("value", "value", "key")]
    task = app.handler("everything").enqueue("text", 0)
    task.send("go")
    waits_for(task, "question")
    done = app.handler("echo").enqueue(planted("result"))
    for each in (*failed, done):
        finished(each)

    info = fleet.app.get(task.id).info()
    shown = [*info.args, info.checkpoint, info.progress, info.attempts[0].error]
    shown += info.waiting_on[0].text, info.waiting_on[0].about, fleet.app.get(done.id).info().result
    shown += [each.result or each.error for each in fleet.app.get(task.id).steps()[:2]]
    assert set(shown) == {"encrypted"}
    assert [group.size for group in fleet.app._client.link.run(Tally().groups())] == [2, 1]
    with pytest.raises(rtq.Misconfigured, match="encrypted with the key"):
        fleet.app.get(done.id).result(0)
    with pytest.raises(rtq.InvalidInput, match="was not read"):
        fleet.app.handler("echo").enqueue(*info.args)

    commands = [("show", task.id), ("show", task.id, "--json"), ("why", task.id), ("list",)]
    commands += ("logs", task.id), ("show", failed[0].id), ("wait", done.id, "--json")
    for command in commands:
        printed = cli(*command).output
        assert ("encrypted" in printed, "planted" in printed) == (True, False), command
    monkeypatch.setenv("RTQ_ENCRYPTION_KEYS", NEW)
    for command in commands:
        printed = cli(*command).output
        assert ("encrypted" in printed, "planted" in printed) == (False, True), command
    assert "planted-question" in cli("export", task.id).stdout
    check = fleet.start("check", APP, env={"APP_KEYS": NEW, "RTQ_ENCRYPTION_KEYS": ""})
    assert check.wait(60) == 0, check.log
    findings = cli("doctor", "--json", status=None).stdout
    assert (Keys([NEW]).ids[0] in findings, NEW in findings) == (True, False)


def test_the_console_shows_what_its_app_can_read(server, folder):
    app = rtq.App(server.url, blobs=folder.url, encryption_keys=[NEW])
    for size in (0, 40_000):
        task = app.handler("job").using(queue="q").enqueue(planted("argument", size))
        for keys in ([NEW], []):
            console = web.create(
                rtq.App(server.url, blobs=folder.url, encryption_keys=keys),
                authenticate=lambda _: "ada",
            )
            page = Visitor(console).open("/task", id=task.id).text
            assert ("planted-argument" in page, "encrypted" in page) == (bool(keys), not keys)


def test_two_apps_in_one_process_keep_their_own_keys(server):
    first, second = (rtq.App(server.url, encryption_keys=[key]) for key in (OLD, NEW))
    ids = [app.handler("h").using(queue="q").enqueue("text").id for app in (first, second)]
    seen = [[app.get(id).info().args[0] for id in ids] for app in (first, second)]
    assert seen == [["text", "encrypted"], ["encrypted", "text"]]


@pytest.mark.parametrize("size", [1, 40_000])
@pytest.mark.parametrize(("moves_on", "is_progress"), [(False, False), (True, True)])
def test_an_unchanged_checkpoint_is_no_progress(folder, rtq_sandbox, size, moves_on, is_progress):
    app = rtq.App(blobs=folder.url, encryption_keys=[OLD])

    @app.task(backoff=0, max_failures=9)
    def job():
        ctx = rtq.current()
        ctx.checkpoint(planted(ctx.attempt if moves_on else 0, size))
        if ctx.attempt == 1:
            raise rtq.Defer("1h")

    sandbox, task = rtq_sandbox(app), job.enqueue()
    link = app._client.link
    key = f"{link.prefix}checkpoint:{task.id}"
    sandbox.drain()
    before = link.run(read(key))
    app._client.vault.keys = Keys([NEW, OLD])
    sandbox.drain(skip_waits=True)
    assert task.info().checkpoint == planted(2 if moves_on else 0, size)
    assert (link.run(read(key)) != before) == is_progress


def read(key):
    return (yield RawCommand(("GET", key)))


def test_long_output_keeps_its_end(rtq_sandbox):
    app = rtq.App(encryption_keys=[NEW])
    lines = [f"{number:09}" * 500 + "\n" for number in range(100)]

    @app.task
    def job():
        for line in lines:
            print(line, end="")

    sandbox, task, whole = rtq_sandbox(app), job.enqueue(), "".join(lines).encode()
    sandbox.drain()
    for seen in (0, len(whole) - 7):
        output = app._client.link.run(tasks.output(task.id, 1, seen))
        assert output.unseen == whole[seen:][-256 * 1024 :]
        assert seen + output.skipped_bytes + len(output.unseen) == output.size == len(whole)


def test_an_encrypted_error_of_rtqs_own_is_named_by_its_type(app, sandbox):
    @app.task
    def job():
        raise rtq.Fatal("private")

    task = job.enqueue()
    sandbox.drain()
    info = task.info()
    attempts = [replace(info.attempts[0], error="encrypted")]
    assert errors.words(replace(info, error="encrypted", attempts=attempts)) == "Fatal: encrypted"
