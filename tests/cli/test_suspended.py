"""What the reports say of steps, subtasks and waits."""

import json
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

import rtq
from rtq._operator.fleet import status
from rtq._store import fleet as store
from tests.cli.test_reports import NASTY


@pytest.fixture
def agent(app, play):
    """It does what its words say. All that follow "spawn" are for a subtask."""
    broken = {"fail"}

    @app.task(backoff=0)
    def agent(word, *rest):
        ctx = rtq.current()
        match word:
            case "spawn":
                return ctx.spawn(agent.using(id=f"{ctx.id}.1").prepare(*rest)).result()
            case "abandon":
                ctx.spawn(agent.using(id=f"{ctx.id}.1").prepare(*rest))
                ctx.sleep(1)
                return agent("fail")
            case "ask":
                return ctx.ask(*rest, timeout="2d").approved
            case "receive":
                return ctx.receive(*rest).name
            case "sleep":
                return ctx.sleep("1h", name="nap")
            case "await":
                return len(ctx.wait_for([app.get(id) for id in rest]))
            case "fail" if broken:
                raise rtq.Fatal("broken")

    def start(*words, id="a"):
        task = agent.using(id=id).enqueue(*words)
        play.drain()
        return task

    start.mend, start.handler = broken.clear, agent
    return start


WAITS = {
    "question": (["ask", "Ship it?"], 'person: "Ship it?"', 'question 1 "Ship it?" (times out in'),
    "signal": (["receive", "go", "stop"], "the signal go", "signal go or stop"),
    "sleep": (["sleep"], "It sleeps (nap), and wakes in", "sleep nap in"),
    "task": (["spawn", "sleep"], "Its handler waits for a.1", "task a.1"),
}


@pytest.mark.parametrize("kind", WAITS)
def test_each_report_says_what_a_task_waits_for(cli, agent, kind):
    words, why, listed = WAITS[kind]
    agent(*words)
    assert why in cli("why", "a").stdout
    assert why in cli("show", "a").stdout
    assert why in cli("why", "--run", "a").stdout or kind == "task"
    assert listed in cli("list").stdout
    assert listed in cli("show", "--run", "a").stdout
    told = {
        "question": "Ship it?",
        "signal": "go or stop",
        "sleep": "sleeps",
        "task": "other tasks",
    }
    assert told[kind] in cli("wait", "a", "--timeout", 0, status=124).stderr
    for report in (["status"], ["top", "--interval", 0]):
        assert f"1 for {status.WAITS[kind]}" in cli(*report).stdout
    (queue,) = json.loads(cli("status", "--json").stdout)["queues"]
    assert (queue["suspended"][kind], len(queue["suspended"])) == (1, 7)


@pytest.mark.parametrize("id", ["a", "-it's$odd"])
@pytest.mark.parametrize("last", [["ask", "Ship?"], ["receive", "-go"]], ids=str)
def test_the_advice_ends_the_wait_at_the_root(cli, play, agent, follow_advice, id, last):
    task = agent("spawn", "spawn", *last, id=id)
    assert json.loads(cli("why", "--json", "--", id).stdout)["root_cause"] == f"{id}.1.1"
    assert f"{id}.1.1" in cli("wait", "--timeout", 0, "--", id, status=124).stderr
    follow_advice("--", id)
    play.drain()
    assert task.result(0)


def test_of_several_awaited_tasks_the_one_that_needs_a_person_is_the_cause(cli, agent):
    agent("sleep", id="b"), agent("ask", "Ship?", id="c"), agent("sleep", id="d")
    agent("await", "b", "c", "d")
    assert cli("why", "a").stdout.endswith("Next: rtq approve c --question 1\n")


def test_tasks_that_wait_for_one_another_are_found_out(cli, play, agent, follow_advice):
    agent.handler.using(id="b").enqueue("await", "a")
    agent("await", "b")
    assert "wait for one another: a, b." in cli("why", "a").stdout
    follow_advice("a")
    play.drain()
    assert json.loads(cli("wait", "b").stdout) == 1


def test_a_failed_subtask_is_to_blame_for_its_spawners(cli, play, agent, follow_advice):
    task = agent("spawn", "spawn", "fail")
    printed = cli("why", "a").stdout
    assert "A subtask did not complete" in printed
    assert "never ran" not in printed
    agent.mend()
    assert follow_advice("a") == "rtq retry a.1.1"
    play.drain()
    assert task.info().state == "completed"


def test_a_spawner_and_its_subtask_can_be_retried_together(cli, agent):
    agent("spawn", "fail")
    assert cli("retry", "a.1", "a").stdout == "Retried 2 tasks.\n"


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_a_subtask_cancelled_with_its_spawner_leads_to_it(
    app, cli, play, agent, follow_advice, ending
):
    task = agent("abandon", "spawn", "receive", "go")
    task.cancel() if ending == "cancelled" else play.drain(skip_waits=True)
    printed = cli("why", "a.1.1").stdout
    assert "with its spawner, a.1." in printed
    assert f"The root cause is task a (agent), which is {ending}" in printed
    assert follow_advice("a.1.1") == "rtq retry a"
    assert app.get("a.1.1").info().finished_at is None


def test_a_subtask_cancelled_by_hand_is_its_own_cause(app, play, agent, follow_advice):
    agent("spawn", "sleep")
    app.get("a.1").cancel()
    play.drain()
    assert follow_advice("a") == "rtq retry a.1"


def test_steps_exhausted_does_not_advise_a_retry(app, cli, play, follow_advice):
    @app.task
    def loop():
        while True:
            rtq.current().step("turn", int)

    play.drain()
    cli("submit", "loop", "--max-steps", 3, "--id", "a")
    play.drain()
    assert "a higher max_steps" in cli("why", "a").stdout
    assert follow_advice("a") == "rtq show a"
    assert len(app.get("a").steps()) == 3
    assert "max_steps of 3 " in cli("why", "a").stdout


def test_why_names_the_limit_on_the_size_of_steps(app, cli, play, server):
    @app.task
    def hoard():
        ctx = rtq.current()
        ctx.step("first", int)
        server.client.hset(f"rtq:{{default}}:task:{ctx.id}", "step_bytes", 256 * 1024 * 1024)
        ctx.step("second", int)

    task = hoard.enqueue()
    play.drain()
    said = cli("why", task.id).stdout
    assert "Its steps hold 256 MiB" in said
    assert "higher max_steps" not in said


@pytest.mark.parametrize(
    ("cap", "said", "unsaid"),
    [(1000, "at depth 100", "a higher one"), (2, "that of task a: 2 of 2", "at depth")],
)
def test_why_tells_the_limit_on_depth_from_max_followups(app, cli, play, cap, said, unsaid):
    @app.task
    def again():
        rtq.current().spawn(again.prepare())

    again.using(id="a", max_followups=cap).enqueue()
    play.drain()
    (failed,) = app.list(state="failed")
    words = cli("why", failed.id).stdout
    assert said in words
    assert unsaid not in words


def test_retry_from_a_step_runs_it_again_and_forgets_later_subtasks(app, cli, play, follow_advice):
    ran = []
    idle = app.task(name="idle")(lambda: rtq.current().receive("never"))

    @app.task
    def work():
        ctx = rtq.current()
        for name in ("plan", "write"):
            ctx.step(name, ran.append, name)
        if ctx.attempt == 1:
            ctx.spawn(idle.using(id="sub").prepare())
            raise rtq.Fatal("a bad draft")

    task = work.enqueue()
    play.drain()
    assert "did you mean 'write'" in cli("retry", task.id, "--from-step", "writ", status=1).stderr
    cli("retry", task.id, "--from-step", "write", "--dry-run")
    assert len(task.steps()) == 3
    cli("retry", task.id, "--from-step", "write")
    play.drain()
    assert ran == ["plan", "write", "write"]
    assert "has discarded it" in cli("why", "sub").stdout
    assert follow_advice("sub") == f"rtq show {task.id}"


def test_show_lists_steps_and_family(app, cli, play, agent):
    @app.task
    def research():
        ctx = rtq.current()
        ctx.step("plan", lambda: ["x"], cost=0.25)
        ctx.wait_for([ctx.spawn(agent.handler.using(id="sub").prepare("nothing"))])
        ctx.receive("go")
        ctx.ask("Ship?")
        ctx.sleep("1h")

    task = research.using(id="a").enqueue()
    task.send("go", 7)
    play.drain()
    task.reject("too soon")
    play.drain()
    steps, subtasks = cli("show", "a").stdout.split("\nSteps\n")[1].split("\n\nSubtasks\n")
    expected = [
        ("plan step 1", '0.25 ["x"]'),
        ("agent spawn 1", "sub"),
        ("1 task wait_for 2", "1 ended"),
        ("go receive 2", "go: 7"),
        ("Ship? ask 3", "rejected: too soon"),
        ("sleep sleep 3", "open"),
    ]
    for row, (start, end) in zip(steps.splitlines()[1:], expected, strict=True):
        assert " ".join(row.split()[1:]).startswith(start)
        assert " ".join(row.split()).endswith(end)
    assert "└── sub agent completed" in subtasks
    facts = [line.split() for line in cli("show", "sub").stdout.splitlines()]
    assert ["run", "a"] in facts
    assert ["spawner", "a"] in facts


@pytest.mark.slow
def test_show_stays_short_for_thousands_of_steps_and_json_has_all(app, cli, play):
    @app.task
    def loop():
        for number in range(2000):
            rtq.current().step("turn", int, number, cost=0.001)
            if number < 30:
                rtq.current().sleep(1)

    task = loop.enqueue()
    play.drain(skip_waits=True)
    printed = cli("show", task.id).stdout
    assert len(printed.splitlines()) < 60
    assert "and 25 more suspensions" in printed
    assert "and 2,000 more" in printed
    assert len(json.loads(cli("show", task.id, "--json").stdout)["steps"]) == 2030


def test_users_text_stays_text(app, cli, play):
    @app.task
    def nasty():
        ctx = rtq.current()
        ctx.step("[bold red]markup[/] :smile:", str, NASTY)
        ctx.emit(NASTY), ctx.emit({NASTY: NASTY}), ctx.progress(NASTY), print(NASTY)
        ctx.ask(NASTY)

    nasty.using(id="a").enqueue()
    play.drain()
    for command in (
        *(
            f"{verb} {run} a"
            for verb in ("show", "why", "wait --timeout 0")
            for run in ("", "--run")
        ),
        *("list", "stream a", "logs a", "approve --all --dry-run"),
    ):
        printed = cli(*command.split(), status=None).output
        assert "[bold red]markup[/] :smile:" in printed, command
        assert printed.replace("\n", "").isprintable(), command
        assert cli(*command.split(), "--json", status=None).stdout.replace("\n", "").isprintable()


def test_top_does_not_count_a_suspension_as_unsuccessful(play, agent):
    before = play._link.run(store.snapshot())
    agent("sleep"), agent("fail", id="b")
    after = replace(play._link.run(store.snapshot()), now=before.now + timedelta(seconds=1))
    assert Counter(status.rates(before, after)) == Counter(enqueued=2, unsuccessful=1, failed=1)
