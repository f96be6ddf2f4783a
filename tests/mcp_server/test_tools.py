"""An assistant's day, through the SDK's client, on a real worker."""

import json
import sys
import threading

import jsonschema
import pytest

from rtq._mcp.answers import PAGE_CHARS
from tests.mcp_server.app import INJECTION
from tests.support.servers import free_port
from tests.support.waiting import finished, until

READING = {
    "list_handlers",
    "status",
    "config",
    "usage",
    "list_tasks",
    "list_schedules",
    "explain",
    "wait",
    "read_output",
    "read_sequence",
}


def without_untrusted(value):
    if isinstance(value, dict):
        return {key: without_untrusted(item) for key, item in value.items() if key != "untrusted"}
    return [*map(without_untrusted, value)] if isinstance(value, list) else value


def test_both_revisions_are_spoken(plain, trusted):
    assert plain.client.protocol_version == "2026-07-28"
    assert trusted.client.protocol_version == "2025-11-25"
    assert "untrusted" in plain.client.instructions


def test_the_flags_decide_the_tools(plain, trusted, connect):
    reader = connect("--read-only")
    assert set(reader.tools) == READING
    assert set(plain.tools) == READING | {"submit", "send", "cancel"}
    assert set(trusted.tools) == set(plain.tools) | {"retry", "approve", "reject"}
    assert "--allow retry" in plain.refusal("retry", id="a")
    assert "--allow approve" in plain.refusal("reject", id="a")
    assert "--read-only" in reader.refusal("cancel", id="a")
    assert "did you mean 'explain'" in plain.refusal("explane")


def test_each_tool_describes_itself(trusted):
    for name, tool in trusted.tools.items():
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        jsonschema.Draft202012Validator.check_schema(tool.output_schema)
        assert tool.description
        assert tool.annotations.read_only_hint == (name in READING)
    assert trusted.tools["cancel"].annotations.destructive_hint


def test_config_says_what_is_in_force(plain):
    assert plain("usage", by=["tenant"]).keys() == {"total", "rows"}
    found = plain("config")
    assert found["workers_by_app"]["tests.mcp_server.app"] == 1
    assert found["in_force"][1] == {
        "of": "retention",
        "option": "failed",
        "value": "30d",
        "declared_by": "no app",
    }
    assert plain("config", resource="no such name")["in_force"] == []


def test_a_plan_is_discovered_checked_submitted_and_awaited(either):
    (handler,) = either("list_handlers", name="week")["handlers"]
    assert (handler["signature"], handler["workers"]) == ("weekday(day, short=...)", 1)
    assert handler["arguments"]["properties"]["day"]["format"] == "date"
    tasks = [
        {"name": "second", "handler": "echo", "args": [[1, None]], "after": ["first"]},
        {"name": "first", "handler": "weekday", "kwargs": {"day": "2027-01-04"}},
    ]
    jsonschema.validate({"plan": {"tasks": tasks}}, either.tools["submit"].input_schema)
    rehearsed = either("submit", plan={"tasks": tasks}, dry_run=True)
    assert [task["name"] for task in rehearsed["tasks"]] == ["first", "second"]
    assert "run" not in rehearsed

    submitted = either.submit(*tasks)
    run = either.follow(submitted)
    assert (run["state"], run["stopped_by"]) == ("completed", "end")
    assert [task["untrusted"] for task in run["tasks"]] == ['"Monday"', "[1, null]"]
    assert either("explain", id=submitted["tasks"][1]["id"])["untrusted"]["result"] == [1, None]


def test_a_plan_may_be_text_and_is_harmless_to_repeat(plain):
    text = "id: twice\ntasks:\n  one: {handler: echo, args: [1]}"
    assert plain("submit", plan=text)["remarks"] == []
    again = plain("submit", plan=text.replace("[1]", "[2]"))
    assert "twice/one differs from the stored task in: arguments" in again["remarks"][1]
    assert plain("wait", id="twice")["kind"] == "run"


@pytest.mark.usefixtures("nothing_is_written")
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"plan": [{"handler": "echo", "args": [1]}], "dryrun": True}, "did you mean 'dry_run'"),
        ({"plan": [{"handler": "echo", "args": [1]}], "dry_run": "perhaps"}, "dry_run: Input"),
        ({}, "plan: Field required"),
        ({"plan": 7}, "plan must be an object"),
        ({"plan": {}}, "from 1 to 10,000 tasks"),
        ({"plan": {"tasks": [{"handler": "echo", "args": [1]}], "budgit": 1}}, "plan: unknown"),
        ({"plan": [{"handler": "echo", "args": [1]}, {"handler": "ecko"}]}, "task 2: no worker"),
        ({"plan": {"tasks": {"a": {"handler": "listen"}, "b": {}}}}, "task 2: a task takes"),
        ({"plan": [{"handler": "zzz"}]}, "named 'zzz'; list_handlers shows"),
        ({"plan": [{"handler": "weekday", "args": ["soon"]}]}, "not a valid date"),
        ({"plan": [{"handler": "echo", "args": [1], "retries": 2}]}, "'max_failures'"),
        ({"plan": [{"args": [1]}]}, "task 1: a task takes either handler or command"),
        ({"plan": "tasks:\n  - handler: echo\n\t- x"}, "plan:3: bad YAML"),
    ],
)
def test_a_bad_submit_says_what_to_mend(plain, arguments, words):
    refusal = plain.refusal("submit", **arguments)
    assert words in refusal
    assert "\n" not in refusal


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("explain", {}, "give either id"),
        ("explain", {"id": "a", "run": "a"}, "give either id"),
        ("explain", {"id": "no such"}, "with no spaces"),
        ("wait", {"id": "nobody"}, "there is no task 'nobody'"),
        ("wait", {"id": "a", "timeout": -1}, "greater than or equal to 0"),
        ("cancel", {"run": "nobody"}, "there is no run 'nobody'"),
        ("send", {"id": "nobody", "name": "go"}, "there is no task"),
        ("list_tasks", {"state": "dead"}, "'failed'"),
        ("list_tasks", {"cursor": "junk"}, "the cursor must be"),
        ("read_output", {"id": "a", "cursor": "junk"}, "the cursor must be"),
        ("status", {"verbose": True}, "it takes none"),
    ],
)
def test_bad_arguments_get_an_error_that_a_model_can_read(plain, tool, arguments, words):
    assert words in plain.refusal(tool, **arguments)


def test_a_failure_is_explained_as_data_and_retried_only_if_allowed(fleet, plain, trusted):
    child = {"name": "b", "handler": "echo", "args": [1], "after": "a"}
    run = plain.follow(plain.submit({"name": "a", "handler": "mend"}, child, id="broken"))
    assert (run["state"], run["root_cause"]) == ("failed", "broken/a")
    assert "raise ValueError" in run["untrusted"]["traceback"]
    assert run["next"]["for_the_user"].startswith("rtq retry broken/a --namespace mcp --url ")
    for answer in (
        run,
        plain("explain", id="broken/b"),
        plain("list_tasks", run="broken", error="ValueError"),
        plain("read_output", id="broken/a"),
    ):
        assert INJECTION in json.dumps(answer)
        assert INJECTION not in json.dumps(without_untrusted(answer))
    (concern,) = [c for c in plain("status")["needs_attention"] if "failed" in c["words"]]
    assert "broken/a" in [task["id"] for task in plain.follow(concern)["tasks"]]

    assert trusted("explain", run="broken")["next"] == {
        "tool": "retry",
        "arguments": {"id": "broken/a"},
    }
    assert trusted("retry", id="broken/a", note="mended") == {"done": "Retried task broken/a."}
    assert trusted("wait", run="broken")["state"] == "completed"
    (action,) = fleet.app.get("broken/a").info().actions
    assert " through MCP (" in action.by


def test_wait_reports_progress_and_holds_up_no_other_call(either):
    id = either.submit({"handler": "listen"})["tasks"][0]["id"]
    until(lambda: either("wait", id=id, timeout=0).get("next", {}).get("tool") == "send")
    assert either("wait", id=id, timeout=0.1)["stopped_by"] == "timeout"
    heard = threading.Event()

    async def on_progress(progress, total, message):
        if (total, message) == (50, "pending"):
            heard.set()

    waiting = either.start("wait", on_progress, id=id, timeout=50)
    assert heard.wait(30)
    either("send", id=id, name="go", value={"n": 1})
    assert waiting.result().structured_content["untrusted"]["result"] == {"n": 1}


def test_a_wait_that_is_given_up_leaves_the_server_working(plain):
    submitted = plain.submit({"handler": "listen"})
    heard = threading.Event()

    async def on_progress(*_):
        heard.set()

    waiting = plain.start("wait", on_progress, run=submitted["run"], timeout=50)
    assert heard.wait(30)
    waiting.cancel()
    assert plain("cancel", run=submitted["run"])["done"].startswith("Cancelled run")
    assert plain.follow(submitted)["state"] == "cancelled"


def test_wait_returns_when_a_subtask_needs_a_person(plain, trusted):
    plain.submit({"id": "boss", "handler": "delegate", "args": ["Ship?"]}, id="team")
    for subject in ({"id": "boss"}, {"run": "team"}):
        answer = trusted("wait", **subject)
        assert (answer["stopped_by"], answer["root_cause"]) == ("person", "boss.1")
    assert plain("wait", id="boss", timeout=0, stop_for_people=False)["stopped_by"] == "timeout"
    assert answer["next"]["arguments"] == {"id": "boss.1", "question": "1"}
    trusted.follow(answer)
    assert plain("wait", id="boss")["untrusted"]["result"] == [True]


def pages(assistant, tool, **arguments):
    found = [assistant(tool, **arguments)]
    while found[-1].get("more", "cursor" in found[-1]):
        found.append(assistant(tool, **arguments, cursor=found[-1]["cursor"]))
    return found


def test_long_output_and_results_come_in_pages(fleet, plain):
    plain.follow(plain.submit({"id": "loud", "handler": "chatter", "args": [3000]}))
    lines = "".join(f"line {number}\n" for number in range(3000))
    read = pages(plain, "read_output", id="loud")
    assert "".join(page["untrusted"] for page in read) == "e" * 40_000 + "\n" + lines
    assert max(len(page["untrusted"]) for page in read) == PAGE_CHARS
    assert plain("read_output", id="loud", cursor=read[-1]["cursor"])["untrusted"] == ""
    assert plain("read_output", id="loud", part="end")["untrusted"] == lines[-PAGE_CHARS:]

    story = plain("explain", id="loud")["untrusted"]
    assert "result" not in story
    assert len(story["result_start"]) < PAGE_CHARS
    read = pages(plain, "read_output", id="loud", part="result")
    assert "".join(page["untrusted"] for page in read) == "r" * 40_000


@pytest.mark.slow
def test_a_large_run_gets_short_answers(plain):
    tasks = [{"name": f"t{n}", "handler": "echo", "args": ["x" * 2000]} for n in range(210)]
    submitted = plain.submit(*tasks, id="wide")
    assert submitted["count"] == 210
    listed = pages(plain, "list_tasks", run="wide", limit=70)
    assert [task["id"] for page in listed for task in page["tasks"]] == [
        f"wide/t{n}" for n in range(210)
    ]
    assert len(listed) == 3
    for answer in (submitted, plain.follow(submitted), *listed):
        assert len(json.dumps(answer)) < 1.25 * PAGE_CHARS


def test_secrets_stay_hidden(fleet, trusted):
    task = {"id": "secretive", "command": [sys.executable, "-c", "exit(1)"], "max_failures": 1}
    task |= {"env": {"TOKEN": "hunter2"}, "headers": {"authorization": "hunter2"}}
    answers = [trusted("submit", plan=[task], dry_run=True), trusted.submit(task)]
    assert finished(fleet.app.get("secretive")).kwargs["env"] == {"TOKEN": "hunter2"}
    answers += [trusted(tool, id="secretive") for tool in ("explain", "wait", "read_output")]
    answers += [trusted(tool) for tool in ("list_tasks", "list_handlers", "status")]
    answers += [trusted.refusal("submit", plan=[task | {"env": {"TOKEN": ["hunter2"]}}])]
    assert "hunter2" not in json.dumps(answers)


@pytest.mark.slow
def test_it_starts_without_redis_and_keeps_the_password_out_of_errors(connect):
    stranded = connect(url=f"redis://:hunter2@127.0.0.1:{free_port()}")
    refusal = stranded.refusal("status")
    assert "127.0.0.1" in refusal
    assert "hunter2" not in refusal


@pytest.mark.slow
def test_the_flags_are_checked_before_it_serves(run_cli, monkeypatch):
    assert "contradict" in run_cli("mcp", "--read-only", "--allow", "retry", status=2).stderr
    assert "--max-budget must" in run_cli("mcp", "--max-budget", "lots", status=2).stderr
    monkeypatch.setattr("rtq._core.extras.find_spec", lambda name: None)
    assert "rtq[mcp]: pip install 'mcp<" in run_cli("mcp", status=2).stderr
