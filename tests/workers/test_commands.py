import json
import sys
from pathlib import Path

import pytest

import rtq
from tests.support.processes import children_of, is_running, rss_kib
from tests.support.waiting import finished, outcomes, until


@pytest.fixture
def worker(fleet):
    return fleet.worker("--allow-commands", app=None)


def script(fleet, source, **options):
    extras = {
        name: options.pop(name) for name in ("cwd", "env", "outage_pattern") if name in options
    }
    return fleet.app.command.using(**{"backoff": 0} | options).enqueue(
        ["sh", "-c", source], **extras
    )


@pytest.mark.slow
def test_only_a_worker_that_allows_commands_takes_them(fleet):
    task = fleet.app.command.enqueue(["true"])
    assert fleet.worker("--burst").wait(30) == 0
    assert task.info().state == "ready"
    assert fleet.worker("--burst", "--allow-commands").wait(30) == 0
    assert task.info().state == "completed"


def test_a_command_runs_with_no_shell_in_its_own_group_folder_and_environment(fleet, worker, cli):
    source = (
        "import os, sys; print(sys.argv[1], os.getcwd(), os.environ['KEY'][:3], "
        "os.getpgrp() == os.getpid(), os.environ['RTQ_TASK_ID'])"
    )
    program = [sys.executable, "-c", source, "$(echo no); *"]
    id = cli("submit", "--cwd", fleet.folder, "--env", "KEY=secret", "--", *program).stdout.strip()
    cli("wait", id)
    assert cli("logs", id).stdout == f"$(echo no); * {fleet.folder} sec True {id}\n"
    for command in (
        ["show", id],
        ["show", id, "--json"],
        ["list", "--json"],
        ["wait", id, "--json"],
    ):
        assert "secret" not in cli(*command).output


def test_the_exit_status_decides_the_outcome(fleet, worker):
    once = {"max_failures": 1, "max_deferrals": 0}
    cases = {
        script(fleet, "echo 429; exit 0", outage_pattern="429", **once): "completed",
        script(fleet, "echo no luck >&2; exit 1", outage_pattern="429", **once): "error",
        script(fleet, "echo HTTP 429; exit 1", outage_pattern="HTTP 4.9", **once): "outage",
        script(fleet, "exit 75", needs="llm", **once): "outage",
        script(fleet, "kill -9 0", **once): "crashed",
        fleet.app.command.using(**once).enqueue(["no-such-program"]): "error",
    }
    assert [finished(task).attempts[0].outcome for task in cases] == list(cases.values())
    errors = [task.info().error for task in cases]
    assert errors[1] == "the program exited with status 1: no luck"
    assert errors[5].startswith("cannot start 'no-such-program'")


def test_tempfail_trips_the_breaker_of_what_the_command_needs(fleet, worker):
    script(fleet, "exit 75", needs="llm")
    until(lambda: fleet.app.breaker("llm").state == "open")


@pytest.mark.slow
def test_a_program_can_checkpoint_spend_return_and_follow_up(fleet, worker, cli):
    source = """
        set -e
        if [ "$RTQ_ATTEMPT" = 1 ]; then
            rtq attempt checkpoint '{"step": 2}'; rtq attempt spend 0.25; echo first; exit 1
        fi
        cat "$RTQ_HANDOFF_FILE"
        rtq attempt progress "nearly there"
        rtq attempt spend lots 2>&1 || true
        rtq retry "$RTQ_TASK_ID" 2>&1 || true
        rtq attempt then '{"id": "next", "after": "'$RTQ_TASK_ID'",
            "command": ["sh", "-c", "rtq attempt result - < $RTQ_TASK_FILE"]}'
        rtq attempt result '[1, 2]'
    """
    task = script(fleet, source)
    printed = cli("logs", task.id, "--follow").stdout
    assert printed.startswith("first\nThis task has had 1 earlier attempt.")
    assert 'Resume from this checkpoint: {"step": 2}' in printed
    assert "amount must be a number" in printed
    assert "a task may not call it" in printed
    assert cli("logs", task.id, "--attempt", 1).stdout == "first\n"
    info = task.info()
    assert (info.result, info.spent, info.progress) == ([1, 2], 0.25, "nearly there")
    assert fleet.app.get("next").result(30)["parents"][0]["result"] == [1, 2]


@pytest.mark.slow
def test_a_program_can_say_how_its_attempt_ends(fleet, worker):
    fatal = script(fleet, "rtq attempt fatal 'bad repo'")
    asking = script(fleet, "rtq attempt defer --approval")
    script(fleet, "rtq attempt outage github --retry-after 1h; exit 1")
    broke = script(fleet, "rtq attempt spend 2; touch after", budget=1, cwd=fleet.folder)
    assert (finished(fatal).reason, finished(broke).reason) == ("fatal", "budget_exceeded")
    until(lambda: [wait.kind for wait in asking.info().waiting_on] == ["approval"])
    until(lambda: fleet.app.breaker("github").state == "open")
    assert not (fleet.folder / "after").exists()


def test_bad_requests_on_the_socket_get_errors(fleet, worker, cli):
    lines = ["nonsense", "[]", '{"spendd": 1}', '{"defer": 5}', '{"then": {}}', '{"spend": 1}']
    source = (
        "import os, socket\n"
        "s = socket.socket(socket.AF_UNIX); s.connect(os.environ['RTQ_SOCKET']); f = s.makefile()\n"
        f"for line in {lines!r}:\n"
        "    s.sendall(line.encode() + b'\\n'); print(f.readline(), end='')"
    )
    task = fleet.app.command.enqueue([sys.executable, "-c", source])
    answers = map(json.loads, cli("logs", task.id, "-f").stdout.splitlines())
    assert [answer["ok"] for answer in answers] == [False] * 5 + [True]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["exit", "timeout", "cancel", "worker killed"])
def test_nothing_that_a_command_started_outlives_it(fleet, worker, ending):
    source = 'sleep 600 & echo $$ $! $RTQ_SOCKET > tmp; mv tmp pids; [ "$E" = exit ] || wait'
    timeout = 2 if ending == "timeout" else 600
    task = script(
        fleet, source, cwd=fleet.folder, env={"E": ending}, timeout=timeout, max_failures=1
    )
    until((fleet.folder / "pids").exists)
    *pids, socket = (fleet.folder / "pids").read_text().split()
    if ending == "cancel":
        task.cancel()
    elif ending == "worker killed":
        fleet.app.command.enqueue(["true"]).result(30)  # By now the worker has heard of the group.
        worker.kill()
    until(lambda: not any(map(is_running, pids)) and not Path(socket).parent.exists())


@pytest.mark.slow
def test_output_counts_as_progress(fleet, worker):
    chatty = script(fleet, "for i in $(seq 16); do echo $i; sleep 0.25; done", stall_timeout=2)
    silent = script(fleet, "echo once; sleep 600", stall_timeout=2, max_failures=1)
    finished(chatty), finished(silent)
    assert (outcomes(chatty), outcomes(silent)) == (["completed"], ["stalled"])


@pytest.mark.slow
def test_endless_output_fills_neither_the_worker_nor_redis(fleet, worker, server, cli):
    task = script(fleet, "yes | head -c 500000000; printf '\\033[31mthe\\033[0m end\\a\\n'")
    task.result(90)
    assert max(map(rss_kib, [worker.pid, *children_of(worker.pid)])) < 100_000
    assert server.client.info("memory")["used_memory_peak"] < 20_000_000
    result = cli("logs", task.id)
    assert result.stdout.endswith("y\nthe end\\x07\n")
    assert "no longer stored" in result.stderr


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        (["echo hi"], {}, "there is no shell"),
        ([[]], {}, "a list of the program"),
        ([["echo", 1]], {}, "each word"),
        (
            [["a"]],
            {"env": {"KEY": b"secret"}},
            "env\\['KEY'\\] must be text with no NUL character$",
        ),
        ([["a"]], {"outage_pattern": "("}, "regular expression"),
        ([["a"]], {"timeout": 5}, "options go in .using"),
    ],
)
def test_a_bad_command_is_refused(app, args, kwargs, words):
    with pytest.raises(rtq.InvalidInput, match=words):
        app.command.prepare(*args, **kwargs)


@pytest.mark.slow
def test_a_command_stopped_as_it_starts_leaves_no_survivor(fleet, worker):
    source = f"echo $$ >> {fleet.folder}/pids; exec sleep 600"
    (fleet.folder / "pids").touch()
    for timeout in range(1, 13):
        task = script(fleet, source, timeout=timeout / 1000, max_failures=1)
        assert finished(task).attempts[0].outcome == "timeout"
    assert not any(is_running(int(pid)) for pid in (fleet.folder / "pids").read_text().split())


def test_commands_run_under_a_temporary_folder_too_long_for_a_socket(fleet):
    (folder := fleet.folder / ("t" * 100)).mkdir()
    fleet.worker("--allow-commands", env={"TMPDIR": str(folder)})
    assert finished(script(fleet, "true")).state == "completed"
