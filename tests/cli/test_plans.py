import json
from datetime import UTC, datetime

import pytest

YAML = """\
defaults: {needs: llm}
tasks:
  - id: 007
    handler: job
    args: [no, 007, 1.10, 2027-01-04, true, ~, "5", é]
    after: [no]

  - id: no
    command: [sleep, 1.10, yes]
    env: {MODE: 0755}
    not_before: 2127-01-04
    approval: yes
"""
ENTRIES = [
    {
        "id": "007",
        "handler": "job",
        "args": ["no", "007", 1.1, "2027-01-04", True, None, "5", "é"],
        "after": ["no"],
        "needs": "llm",
    },
    {
        "id": "no",
        "command": ["sleep", "1.10", "yes"],
        "env": {"MODE": "0755"},
        "not_before": "2127-01-04",
        "approval": True,
        "needs": ["llm"],
    },
]
FORMS = {
    "yaml": YAML,
    "json": json.dumps({"tasks": ENTRIES}, indent="\t"),
    "jsonl": "\n\n".join(json.dumps(entry, ensure_ascii=False) for entry in ENTRIES),
}
SAVED_AS = {
    "plain": str.encode,
    "bom and crlf": lambda text: f"\n{text}\n\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "fenced": lambda text: f"```text\n{text}\n```\n".encode(),
    "utf-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_tasks_and_can_be_resubmitted(rig, cli, form, saved_as):
    for _ in range(2):
        assert (
            cli("submit", "--file", "-", input=SAVED_AS[saved_as](FORMS[form])).stdout
            == "007\nno\n"
        )
    child, parent = rig.app.get("007").info(), rig.app.get("no").info()
    assert (child.args, child.parents, child.needs) == (ENTRIES[0]["args"], ["no"], ["llm"])
    assert (parent.args, parent.kwargs) == ([["sleep", "1.10", "yes"]], {"env": {"MODE": "0755"}})
    assert [wait.until for wait in parent.waiting_on] == [None, datetime(2127, 1, 4, tzinfo=UTC)]
    assert sum(rig.app.counts().values()) == 2


def test_tasks_can_be_a_mapping_with_anchors_and_stored_parents(rig, cli):
    stored = rig.add()
    plan = (
        "id: p\ntasks:\n"
        "  a: &base {handler: job, priority: 4}\n"
        f"  b: {{<<: *base, after: [a, {stored.id}]}}"
    )
    assert cli("submit", "-f", "-", input=plan).stdout == "p/a\np/b\n"
    info = rig.app.get("p/b").info()
    assert (info.priority, info.parents) == (4, ["p/a", stored.id])


GOOD = "- {name: build, handler: job}\n"
BOMB = "- handler: job\n  args:\n  - &a0 [x]\n" + "".join(
    f"  - &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (
            GOOD + "- handler: job\n  after: [biuld]",
            ":3: after names 'biuld', which is no task of this plan and no stored id; "
            "did you mean 'build'?",
        ),
        (
            "- {name: a, handler: job, after: b}\n- {name: b, handler: job, after: a}",
            "form a cycle: a after b after a",
        ),
        (GOOD + GOOD, ":2: 'build' already names the task on line 1"),
        (
            GOOD + "- handler: job\n  timout: 5",
            ":3: unknown field 'timout' in a task; did you mean 'timeout'?",
        ),
        (GOOD + "- handler: job\n  queue: q\n  timeout: 1:30", ":4: timeout must be"),
        (GOOD + "- handler: job\n  not_before: 2127-01-04 09:00:00", ":3: not_before is naive"),
        (
            GOOD + "- handler: jbo",
            ":2: no worker has published a handler named 'jbo'; did you mean 'job'?",
        ),
        (GOOD + "- {handler: job, kwargs: {x: 1}}", ":2: the arguments do not fit"),
        (GOOD + "- {handler: job, priority: 5.5}", ":2: priority must be a whole number"),
        (GOOD + "- {handler: job, backoff: 1h, max_backoff: 1m}", ":2: backoff must be at most"),
        (GOOD + "- command: echo hi", ":2: the command must be a list"),
        (GOOD + "- command: [echo, a: b]", ":2: command takes text; quote"),
        (GOOD + "- {handler: job, command: [a]}", ":2: a task takes either handler or command"),
        (GOOD + "- {handler: job, cwd: x}", ":2: cwd does not go with handler"),
        (GOOD + "- handler: job\n  handler: other", ":3: 'handler' is given twice"),
        (GOOD + "- handler: job\n\tqueue: q", ":3: bad YAML: a tab"),
        (GOOD + "- handler: !!python/name:os.system x", ":2: a plan takes no YAML tags"),
        (GOOD + "- &a {handler: job, args: [*a]}", ":2: *a names no earlier anchor"),
        (f"```yaml\n{GOOD}- {{}}\n```", ":3: a task takes either"),
        ('{"handler": "job"}\n// and\n{"handler": "job"}', ":2: bad JSON at column 1: JSON takes"),
        ("id: p\ntasks: [{name: '', handler: job}]", "each task needs a name or an id"),
        ('{"handler": "job"}\n\n{"handler": "job",}', ":3: bad JSON"),
        (
            '[\n{"handler": "job"},\n{"handler": "job",\n "priority": 900}]',
            ": task 2: priority must be",
        ),
        ("id: p\ntasks: [{handler: job}]", "each task needs a name or an id"),
        ("task: []", ":1: unknown field 'task' in a plan; did you mean 'tasks'?"),
        ("# nothing yet\n", "this has 0"),
        (GOOD.encode() + "- handler: é".encode("latin-1"), ":2: this is not valid UTF-8"),
        (BOMB, "aliases expanded"),
        ("[" * 100_000, "nested"),
        ("#" * (11 << 20), "10 MiB at most"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_plan_is_refused_whole_with_the_line_at_fault(rig, cli, plan, words):
    result = cli("submit", "--file", "-", input=plan, status=2)
    assert words in result.stderr
    assert (result.stdout, sum(rig.app.counts().values())) == ("", 0)


def test_a_name_may_have_spaces(rig, cli):
    plan = "id: p\ntasks: {Run tests: {handler: job}, Ship: {handler: job, after: Run tests}}"
    assert cli("submit", "-f", "-", input=plan).stdout == "p/Run-tests\np/Ship\n"
    assert rig.app.get("p/Ship").info().parents == ["p/Run-tests"]


def test_every_bad_task_is_reported_at_once(rig, cli):
    stderr = cli(
        "submit", "-f", "-", input="- {}\n" + GOOD + "- {handler: job, budget: x}", status=2
    ).stderr
    assert [line.split(":")[2] for line in stderr.splitlines()] == ["1", "3"]


def test_problems_of_every_kind_are_reported_together(rig, cli):
    plan = """\
defaults: {timeout: soon}
tasks:
  - {name: a, handler: job, colour: red}
  - {name: b, handler: jbo, after: a}
  - {name: c, handler: job, kwargs: {x: 1}}
  - name: d
    handler: nobody
    priority: high
    budget: -1
    args: 5
    cwd: /srv
    after: [b, zzz]
  - {name: e, command: [x], after: e}
"""
    expected = [
        ":1: timeout must be",
        ":3: unknown field 'colour'",
        ":4: no worker has published a handler named 'jbo'",
        ":5: the arguments do not fit",
        ":6: no worker has published a handler named 'nobody'",
        ":8: priority must be",
        ":9: budget must be",
        ":10: args must be a list",
        ":11: cwd does not go with handler",
        ":12: after names 'zzz'",
        ":13: these form a cycle",
    ]
    lines = cli("submit", "-f", "-", input=plan, status=2).stderr.splitlines()
    assert [words for words, line in zip(expected, lines, strict=True) if words not in line] == []


def test_problems_in_the_file_are_reported_while_redis_is_away(run_cli):
    result = run_cli("submit", "-f", "-", input="- {handler: job, colour: red}", status=2)
    assert "unknown field 'colour'" in result.stderr


@pytest.mark.parametrize("field", ["depends", "depends_on", "depends-on", "dependsOn", "requires"])
def test_other_words_for_after_are_pointed_to_it(rig, cli, field):
    result = cli("submit", "-f", "-", input=GOOD + f"- {{handler: job, {field}: build}}", status=2)
    assert result.stderr.endswith("did you mean 'after'?\n")


def test_needs_that_names_a_task_gets_a_warning(rig, cli):
    result = cli("submit", "-f", "-", input=GOOD + "- {handler: job, needs: [build]}")
    assert "takes 'build' as a resource; to wait for that task, write after" in result.stderr


def test_a_list_written_with_commas_is_pointed_out(rig, cli):
    warned = cli("submit", "--needs", "llm,db", "--", "true").stderr
    assert "takes 'llm,db' as one resource" in warned
    plan = GOOD + "- handler: job\n  after: build, test"
    assert "as a list: [a, b]" in cli("submit", "-f", "-", input=plan, status=2).stderr


def test_after_finds_a_name_whose_accent_was_typed_separately(rig, cli):
    plan = "- {id: caf\u00e9, handler: job}\n- {id: b, handler: job, after: cafe\u0301}"
    cli("submit", "-f", "-", input=plan)
    assert rig.app.get("b").info().parents == ["caf\u00e9"]


def test_a_changed_approval_is_a_difference(rig, cli):
    def differs(id, approval):
        plan = f"{{id: {id}, handler: job, approval: '{approval}'}}"
        return "in: approval" in cli("submit", "-f", "-", input=plan).stderr

    assert [differs("open", each) for each in ("false", "false", "true")] == [False, False, True]
    assert [differs("gated", each) for each in ("true", "true", "false")] == [False, False, True]
    rig.app.get("gated").approve()
    assert not differs("gated", "true")


def test_only_the_list_of_tasks_is_held_to_their_limit(rig, cli):
    task = {"id": "t", "handler": "job", "args": [0] * 30_000}
    cli("submit", "-f", "-", input=json.dumps(task))
    assert rig.app.get("t").info().args == task["args"]


@pytest.mark.parametrize("five", ["5.0", "'5'", "+5", "05", "'5.00'"])
def test_a_whole_number_may_be_written_in_other_ways(rig, cli, five):
    fields = ("priority", "max_failures", "max_deferrals", "max_followups")
    plan = "id: t\nhandler: job\n" + "".join(f"{field}: {five}\n" for field in fields)
    cli("submit", "-f", "-", input=plan)
    info = rig.app.get("t").info()
    assert (info.priority, info.max_failures, info.max_deferrals) == (5, 5, 5)


def test_a_name_may_hold_a_joined_emoji(rig, cli):
    coder = "\N{WOMAN}\N{ZERO WIDTH JOINER}\N{PERSONAL COMPUTER}"
    plan = f"id: p\ntasks: [{{name: {coder} fix, handler: job}}]"
    assert cli("submit", "-f", "-", input=plan).stdout == f"p/{coder}-fix\n"
    assert f"p/{coder}-fix" in cli("list").stdout


@pytest.mark.parametrize(("flags", "verb"), [(["--dry-run"], "would stay"), ([], "stayed")])
def test_a_changed_plan_is_told_which_tasks_exist_and_differ(rig, cli, flags, verb):
    plan = "id: p\ntasks:\n  a: {handler: job, budget: 0.1}\n  b: {handler: job, after: a, %s}\n"
    cli("submit", "-f", "-", input=plan % "args: [1]")
    changed = plan % "args: [2], priority: 3" + "  c: {handler: job}"
    assert cli("submit", "-f", "-", *flags, input=changed).stderr.splitlines()[:3] == [
        f"2 tasks existed already, and {verb} unchanged:",
        "  p/b differs from the stored task in: arguments, priority",
        "  p/a",
    ]
    single = cli("submit", "--id", "p/a", *flags, "--", "true")
    assert "p/a differs from the stored task in: handler, arguments" in single.stderr
    assert rig.app.get("p/b").info().args == [1]


def test_a_dry_run_draws_the_graph_and_commands_need_no_server(run_cli):
    plan = (
        "a: {command: [x]}\n"
        "b: {command: [y, 1 2], after: a}\n"
        "c: {command: [z], after: a}\n"
        "d: {command: [z], after: [b, c]}"
    )
    drawn = run_cli(
        "submit", "--dry-run", "-f", "-", input="tasks:\n " + plan.replace("\n", "\n ")
    ).stdout
    assert drawn.splitlines() == [
        "TASK   AFTER  RUNS",
        "a             x",
        "├ b    a      y '1 2'",
        "└ c    a      z",
        "  └ d  b, c   z",
    ]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_submit_with_wait_prints_what_wait_prints(rig, cli, flags):
    rig.add(id="good"), rig.complete(rig.one(), 42)
    rig.kill(rig.add(id="bad"))
    rig.add(id="gone").cancel()
    for id, status in [("good", 0), ("bad", 1), ("gone", 3)]:
        result = cli("submit", "job", "--id", id, "--wait", *flags, status=status)
        assert result.stdout == cli("wait", id, *flags, status=status).stdout
        assert ("42" in result.stdout) or status
        assert f"Waiting for task {id}." in result.stderr


def test_wait_tells_of_each_task_and_exits_with_the_outcome(fleet, cli):
    fleet.worker("--allow-commands", app=None)
    plan = (
        "- {name: ok, command: ['true']}\n"
        "- {name: bad, command: ['false'], max_failures: 1, after: ok}"
    )
    result = cli("submit", "-f", "-", "--wait", input=plan, status=1)
    ids = [info.id for info in fleet.app.list()]
    assert result.stdout == cli("wait", *ids, status=1).stdout != ""
    assert "ok completed\nbad failed: the program exited with status 1" in result.stderr
