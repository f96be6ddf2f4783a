import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

import rtq
from rtq._attempts.reports import failure_report
from rtq._cli import wait
from rtq._operator.tasks import queries
from tests.support.rig import ids

NASTY = "[bold red]markup[/] :smile: \x1b[2J\x1b]0;title\x07\x9b31m \u202e\r"


def in_terminal(*args, columns=80, **env):
    main, terminal = pty.openpty()
    plain = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    env = plain | {"TERM": "xterm", "COLUMNS": str(columns), **env}
    with subprocess.Popen([sys.executable, "-m", "rtq", *args], stdout=terminal, env=env):
        os.close(terminal)
        printed = b""
        with suppress(OSError):
            while data := os.read(main, 65536):
                printed += data
    os.close(main)
    return printed.decode()


def test_status_counts_and_points_at_trouble(rig, cli):
    rig.kill(rig.add())
    rig.add(queue="gpu"), rig.add(approval=True), rig.add(needs="llm")
    cli("breaker", "open", "llm", "--for", "10m")
    cli("pause", "mail")
    printed = cli("status").stdout
    for words in (
        "1 worker",
        "rtq resume mail",
        "1 task in gpu",
        "llm is open, with 1 task waiting",
        "--unapproved",
        "1 task failed",
    ):
        assert words in printed
    assert json.loads(cli("status", "--json").stdout)["counts"] == rig.app.counts()


def test_failures_with_one_cause_are_one_line(rig, cli):
    rig.add_many(501, max_failures=1)
    *many, odd = rig.claim(501)
    for n, claim in enumerate(many):
        rig.end(claim, failure_report("error", f"KeyError: 'user-{n}' at 0x{n:x}"))
    rig.fail(odd)
    _, first, second = cli("list", "--state", "failed").stdout.splitlines()
    assert (first.split()[0], "KeyError" in first, second.split()[0]) == ("500", True, "1")
    assert len(json.loads(cli("list", "--error", "KeyError", "--json").stdout)) == 500


def test_pages_cover_every_task_once(rig, cli):
    tasks = (
        rig.add_many(7) + rig.add_many(7, delay=600) + rig.add_many(7, priority=3) + rig.add_many(7)
    )
    for task in tasks[-5:]:
        task.cancel()
    seen, more = [], []
    while True:
        page = cli("list", "--json", "--limit", 4, *more)
        seen += [info["id"] for info in json.loads(page.stdout)]
        if not (more := page.stderr.split()[-2:]):
            break
    assert sorted(seen) == sorted(ids(tasks))


def test_show_draws_attempts_actions_and_relatives(rig, cli):
    rig.add(id="grandparent")
    rig.add(id="parent", after="grandparent")
    task = rig.add(after="parent")
    rig.add(id="child", after=task)
    for _ in range(2):
        rig.complete(rig.one())
    rig.kill(task)
    task.retry(note="use v2")
    printed = cli("show", task.id).stdout
    positions = [
        printed.index(w)
        for w in (
            "1 error",
            "Traceback",
            "use v2",
            "└── parent",
            "    └── grandparent",
            "└── child",
        )
    ]
    assert positions == sorted(positions)


def test_text_from_tasks_stays_text(rig, cli):
    task = rig.job.using(id="[red]id", max_failures=1).enqueue(NASTY)
    rig.join(queues=["default", "[/x]"])
    claim = rig.one()
    rig.update(claim, "progress", NASTY)
    rig.end(claim, failure_report("error", NASTY, NASTY, kind=NASTY))
    for command in (
        ["show", task.id],
        ["why", task.id],
        ["list"],
        ["events"],
        ["top", "--interval", 0],
        ["wait", task.id],
    ):
        printed = cli(*command, status=int(command[0] == "wait")).output
        assert "[bold red]markup[/] :smile:" in printed
        assert printed.replace("\n", "").isprintable()
        assert (
            cli(*command, "--json", status=int(command[0] == "wait")).stdout.strip().isprintable()
        )
    assert "[/x]" in cli("status").stdout + cli("workers").stdout
    assert "\x1b[2J" not in in_terminal("show", task.id)


def test_colour_is_for_terminals_and_yields_to_no_color(rig, cli):
    task = rig.add()
    rig.end(rig.one(), failure_report("error", "long words " * 30, fatal=1))
    assert "\x1b" not in cli("list").stdout
    assert "\x1b[31m" in in_terminal("list")
    assert "\x1b[31m" not in in_terminal("list", NO_COLOR="1")
    narrow = in_terminal("list", TERM="dumb")
    assert task.id in narrow
    assert max(map(len, narrow.splitlines())) <= 80


def test_workers_breakers_and_schedules(rig, cli):
    rig.resource("llm")
    rig.app.schedule("daily", rig.job.prepare(), cron="0 9 * * *", timezone="Asia/Tokyo")
    rig.declare_schedules()
    row = cli("workers").stdout.splitlines()[1].split()
    assert row[:4] == ["w", rtq.__version__, "-", "0/10"]
    assert cli("breaker", "list").stdout.split()[-2:] == ["llm", "closed"]
    assert "an operator" in cli("breaker", "open", "llm", "--for", "10m").stdout
    assert "did you mean 'llm'" in cli("breaker", "reset", "lllm").stderr
    assert json.loads(cli("breaker", "reset", "llm", "--json").stdout)[0]["state"] == "closed"
    assert cli("schedules").stdout.count(" 00:00:00Z") == 3


def test_events_follow_prints_what_happens_next(rig, fleet):
    rig.app.breaker("before").open(60)
    follower = fleet.start("events", "--follow")
    follower.says("breaker before opened")
    rig.kill(rig.add(id="next"))
    follower.says("task next (job) failed for good: fatal")
    assert follower.log.count("breaker before") == 1


def test_the_exit_status_of_wait_tells_the_outcome(rig, cli):
    done, failed, cancelled, waiting = rig.add_many(4)
    rig.complete(rig.one(), {"at": b"\xff", "ratio": float("inf")})
    rig.kill(failed)
    cancelled.cancel()
    assert json.loads(cli("wait", done.id).stdout) == {"at": {"base64": "/w=="}, "ratio": "inf"}
    assert f"rtq why {failed.id}" in cli("wait", done.id, failed.id, status=1).stderr
    cli("wait", cancelled.id, status=3)
    cli("wait", waiting.id, "--timeout", "50ms", status=124)
    cli("wait", "nobody", status=2)


def test_a_wait_that_times_out_prints_every_result_that_is_in(rig, cli, monkeypatch):
    stuck, done = rig.add(approval=True), rig.add()
    await_task = queries.await_task

    def complete_meanwhile(id, seconds):
        for claim in rig.claim():
            rig.complete(claim, 7)
        return await_task(id, seconds)

    monkeypatch.setattr(wait, "_REVIEWED", 1)
    monkeypatch.setattr(queries, "await_task", complete_meanwhile)
    waited = cli("wait", stuck.id, done.id, "--timeout", "1s", status=124)
    assert waited.stdout == "7\n"
    assert done.id not in waited.stderr


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["stauts"], "did you mean 'status'"),
        (["list", "--state", "running"], "'running' is not one of"),
        (["list", "--cursor", "junk"], "one that `rtq list` printed"),
        (["show", "nobody"], "there is no task 'nobody'"),
        (["status", "--namespace", "a b"], "namespace must be"),
        (["--url", "localhost", "status"], "must begin with one of redis://"),
        (["worker"], "name an app"),
        (["worker", "m:app", "--heartbeat-ttl", "0"], "--heartbeat-ttl must be from 100ms"),
        (["worker", "m:app", "--metrics", "everywhere"], "--metrics must be HOST:PORT"),
        (["breaker", "open", "llm", "--for", "ever"], "--for must be seconds"),
        (["attempt", "spend", "1"], "only inside a command task"),
        (["submit"], "give one of"),
        (["submit", "jbo"], "did you mean 'job'"),
        (["submit", "job", "-k", "depth=2"], "unexpected keyword argument 'depth'"),
        (["submit", "job", "--timeout", "soon"], "--timeout must be seconds"),
        (["submit", "job", "--after", "ghost"], "after names 'ghost'"),
        (["submit", "job", "--cwd", "."], "--cwd goes only with a program"),
        (["submit", "--env", "hunter2", "--", "true"], "--env must be NAME=VALUE, got '***'"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(rig, cli, args, words):
    result = cli(*args, status=2)
    (line,) = result.stderr.splitlines()
    assert words in line
    assert (result.stdout, sum(rig.app.counts().values())) == ("", 0)


def test_an_unreachable_redis_gets_one_line(run_cli):
    (line,) = run_cli("status", status=2).stderr.splitlines()
    assert "rtq dev" in line


def test_the_shell_completes_commands_and_states(run_cli):
    def complete(words):
        env = {
            "_RTQ_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        return [line.removeprefix("plain,") for line in run_cli(env=env).stdout.split()]

    assert complete("rtq wo") == ["worker", "workers"]
    assert complete("rtq list --state c") == ["claimed", "completed", "cancelled"]


def test_a_terminal_that_lacks_a_character_gets_an_escape(rig, fleet):
    rig.add(id="日本")
    process = fleet.start("list", env={"PYTHONIOENCODING": "latin-1"})
    assert process.wait(30) == 0
    assert "\\u65e5\\u672c" in process.log
