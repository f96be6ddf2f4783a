"""`--run`, and plans as runs."""

import json

import pytest

import rtq
from tests.support.meter import measure
from tests.support.waiting import until

PLAN = """\
id: p
budget: 5
tasks:
  first: {handler: pay, args: [2]}
  second: {handler: pay, args: [2], after: first}
  last: {handler: pay, args: [0.5], after: second, on_parent_failure: run}
"""


@pytest.fixture
def broken():
    """The amounts that `pay` fails on."""
    return set()


@pytest.fixture
def pay(app, play, broken):
    @app.task
    def pay(amount, *below):
        """Each of `below` is the arguments of a subtask."""
        ctx = rtq.current()
        ctx.step("pay", int, cost=amount)
        if amount in broken:
            raise rtq.Fatal("declined")
        ctx.progress("paid")
        calls = (pay.using(id=f"{ctx.id}.{n}").prepare(*args) for n, args in enumerate(below))
        ctx.wait_for([ctx.spawn(call) for call in calls])

    play.drain()
    return pay


@pytest.fixture
def submit(cli, pay):
    return lambda plan=PLAN, **kw: cli("submit", "--file", "-", input=plan, **kw)


def rows(printed):
    return [" ".join(line.split()) for line in printed.splitlines()]


def states(app, run="p"):
    return [info.state for info in app.list(run=run)]


def test_the_tree_has_states_costs_and_progress(cli, play, pay, broken):
    broken.add(8)
    pay.using(id="a", budget=20).enqueue(1, [2, [4], [8]], [0.5])
    play.drain()
    assert rows(cli("show", "--run", "a").stdout) == [
        "Run a is completed: 4 completed, 1 failed; spent 15.5 of 20.",
        "",
        "TASK HANDLER STATE SPENT DETAIL",
        "a pay completed 15.5 of 20",
        "├ a.0 pay completed 14",
        "│ ├ a.0.0 pay completed 4",
        "│ └ a.0.1 pay failed 8 Fatal: declined",
        "└ a.1 pay completed 0.5",
    ]
    assert "Only subtasks failed" in cli("why", "--run", "a").stdout
    whole = json.loads(cli("show", "--run", "a", "--json").stdout)
    assert (whole["spent"], whole["tasks"][-1]["spawner"]) == (15.5, "a.0")


def test_a_lone_task_is_a_run(rig, cli):
    rig.add(id="a")
    rig.update(rig.one(), "progress", "halfway")
    assert rows(cli("show", "--run", "a").stdout)[-1].endswith("halfway")
    cli("cancel", "--run", "a")
    cli("wait", "--run", "a", status=3)
    cli("retry", "--run", "a")


@pytest.mark.slow
def test_a_wide_run_is_folded_around_what_needs_attention(rig, cli, server):
    rig.add(id="a", max_followups=5000)
    calls = [rig.other.using(id=f"f{n}", approval=n == 2500).prepare() for n in range(3000)]
    rig.complete(rig.one(), then=calls)
    rig.tidy()
    *done, failing = rig.claim(30)
    for claim in done:
        rig.update(claim, "spend", "0.1")
        rig.complete(claim)
    rig.fail(failing, fatal=1)
    with measure(server) as cost:
        printed = rows(cli("show", "--run", "a").stdout)
    assert len(printed) == 15
    assert {"├ f2500 other pending approval", "├ f29 other failed ValueError: boom"} < set(printed)
    assert printed[-1] == "└ and 2,990 more other 2.9 2,961 ready, 29 completed"
    assert cost.commands < 3000 * 1.2
    with measure(server) as cost:
        assert "f29" in cli("list", "--run", "a", "--state", "failed").stdout
    assert cost.commands < 3000 * 1.2
    printed = cli("why", "--run", "a").stdout
    assert "1 other task failed" in printed
    assert printed.endswith("Next: rtq approve f2500\n")
    page = cli("list", "--run", "a", "--json")
    rest = cli("list", "--run", "a", "--json", "--limit", 0, *page.stderr.split()[-2:])
    assert len({info["id"] for each in (page, rest) for info in json.loads(each.stdout)}) == 3001


def test_a_long_chain_of_follow_ups_shows_where_it_has_got_to(rig, cli):
    rig.add(id="0")
    for number in range(1, 200):
        rig.update(claim := rig.one(), "spend", "1")
        rig.complete(claim, then=[rig.job.using(id=str(number)).prepare()])
    printed = rows(cli("show", "--run", "0").stdout)
    assert printed[3:5] == ["0 job completed 199", "└ 1 job completed 198"]
    assert printed[-2:] == ["├ 199 job ready slot", "└ and 182 more job 182 182 completed"]


@pytest.mark.parametrize("verb", ["list", "show", "why", "wait", "cancel", "retry", "purge"])
def test_a_wrong_id_is_named(cli, submit, verb):
    submit()
    status = 1 if verb in ("cancel", "retry", "purge") else 2
    assert "there is no run 'q'" in cli(verb, "--run", "q", status=status).stderr
    assert "a task of the run p" in cli(verb, "--run", "p/first", status=status).stderr
    if verb != "list":
        assert "either" in cli(verb, "p/first", "--run", "p", status=2).stderr
        assert "either" in cli(verb, status=2).stderr
    if verb in ("show", "why", "wait"):
        assert f"`rtq {verb} --run p`" in cli(verb, "p", status=2).stderr


def test_a_plan_is_a_run_with_one_cost(cli, play, submit):
    result = submit()
    assert result.stdout.split() == ["p/first", "p/second", "p/last"]
    assert result.stderr == "The plan is run p. Next: rtq show --run p\n"
    assert "rtq why --run p" in cli("wait", "--run", "p", "--timeout", 0, status=124).stderr
    play.drain()
    assert cli("wait", "--run", "p").stdout == "Run p is completed: 3 completed; spent 4.5 of 5.\n"
    assert json.loads(cli("wait", "--run", "p", "--json").stdout)["budget"] == 5
    assert rows(cli("show", "--run", "p").stdout)[3:] == [
        "p/first pay completed 2",
        "p/second pay completed 2",
        "p/last pay completed 0.5",
    ]


def test_a_plan_with_no_id_is_a_new_run_each_time(app, play, submit):
    plan = "[{handler: pay, args: [1, [2]]}, {handler: pay, args: [4]}]"
    runs = {submit(plan).stderr.split()[-1] for _ in range(2)}
    play.drain()
    assert [app.get_run(id).info().spent for id in runs] == [7, 7]


def test_a_plan_that_adds_nothing_names_no_run(submit):
    submit("{id: t, handler: pay, args: [1]}")
    assert "--run" not in submit("{id: t, handler: pay, args: [1]}").stderr


def test_resubmitting_adds_new_tasks_to_the_run_and_keeps_its_budget(app, submit):
    submit()
    said = submit(PLAN.replace("5\n", "9\n", 1) + "  extra: {handler: pay, args: [0]}\n").stderr
    assert "still has its budget of 5." in said
    assert (len(states(app)), app.get_run("p").info().budget) == (4, 5)


def test_a_plan_whose_id_is_a_tasks_gets_a_warning(pay, submit):
    pay.using(id="p").enqueue(1)
    assert "a task has the id p too" in submit().stderr


def test_cancel_stops_all_of_a_plan_and_retry_resumes_it(app, cli, play, submit, follow_advice):
    submit()
    dry = cli("cancel", "--run", "p", "--dry-run").stdout
    assert dry == "Would cancel run p, which has 2 pending, 1 ready.\n"
    assert states(app) == ["ready", "pending", "pending"]
    assert json.loads(cli("cancel", "--run", "p", "--json").stdout)["changed"] == ["p"]
    assert (play.drain(), states(app)) == (0, ["cancelled"] * 3)
    cli("wait", "--run", "p", status=3)
    assert "stays cancelled. Next: rtq retry --run p" in submit().stderr
    cli("retry", "--run", "p", "--dry-run")
    assert cli("why", "--run", "p").stdout.endswith("Next: rtq retry --run p\n")
    assert follow_advice("p/second") == "rtq retry --run p"
    play.drain()
    assert states(app) == ["completed"] * 3
    for verb in ("cancel", "retry"):
        refused = json.loads(cli(verb, "--run", "p", "--json", status=1).stdout)["refused"]
        assert refused == {"p": f"run p has completed, so there is nothing to {verb}"}


def test_beside_another_filter_a_run_is_a_filter(app, cli, pay, submit):
    submit()
    other = pay.using(delay="1h").enqueue(1)
    cli("cancel", "--run", "p", "--state", "pending", input="y\n")
    assert (states(app), other.info().state) == (["ready", "cancelled", "cancelled"], "pending")


def test_several_failures_are_retried_as_a_run(app, cli, play, submit, broken, follow_advice):
    broken.update([2, 0.5])
    submit()
    play.drain()
    cli("wait", "--run", "p", status=1)
    assert json.loads(cli("why", "--run", "p", "--json").stdout)["root_cause"] == "p/first"
    broken.clear()
    assert follow_advice("--run", "p") == "rtq retry --run p"
    play.drain()
    assert (states(app), app.get_run("p").info().spent) == (["completed"] * 3, 4.5)


@pytest.mark.parametrize("subject", [["p/second"], ["--run", "p"]], ids=str)
def test_the_advice_raises_a_plans_budget(app, cli, play, submit, follow_advice, subject):
    submit(PLAN.replace("budget: 5", "budget: 3").replace(", on_parent_failure: run", ""))
    play.drain()
    assert "needed 2. The budget is that of run p: 2 spent of 3." in cli("why", *subject).stdout
    assert "at least the 2" in cli("retry", "p/second", "--budget", 1.5, status=1).stderr
    assert follow_advice(*subject) == "rtq retry p/second --budget 4"
    play.drain()
    assert follow_advice("--run", "p").endswith("--budget 8")
    play.drain()
    run = app.get_run("p").info()
    assert (run.state, run.spent, run.budget) == ("completed", 4.5, 8)


def test_the_advice_is_enough_for_every_budget_that_was_passed(app, play, submit, follow_advice):
    plan = "{id: p, budget: 10, tasks: {a: {handler: pay, args: [9]}, b: %s, c: %s}}"
    submit(plan % ("{handler: pay, args: [2], budget: 1}", "{handler: pay, args: [1]}"))
    play.drain()
    assert app.get_run("p").info().spent == 10  # The second task was stopped before it paid.
    assert follow_advice("p/b") == "rtq retry p/b --budget 20"
    play.drain()
    assert states(app) == ["completed"] * 3


def test_purge_erases_a_finished_run_and_nothing_else(app, cli, play, pay, submit):
    submit(PLAN.replace("[2]}", "[2, [0], [0, [0]]]}"))
    other = pay.enqueue(1)
    assert "rtq cancel --run p" in cli("purge", "--run", "p", status=1).stderr
    play.drain()
    assert cli("purge", "--run", "p", "--dry-run").stdout.startswith("Would purge 6 tasks. ")
    assert cli("purge", "--run", "p").stdout == "Purged 6 tasks.\n"
    assert [info.id for info in app.list()] == [other.id]
    cli("show", "--run", "p", status=2)


def test_wait_tells_of_a_question_and_ends_with_the_run(app, fleet, play, pay):
    @app.task
    def ask():
        rtq.current().ask("Ship?")
        rtq.current().then(pay.prepare(1))

    task = ask.using(id="a").enqueue()
    waiter = fleet.start("wait", "--run", "a")
    play.drain()
    waiter.says('a asks: "Ship?" Next: rtq approve a --question 1')
    task.approve()
    play.drain()
    until(lambda: waiter.poll() == 0)
    assert waiter.log.endswith("Run a is completed: 2 completed; spent 1.\n")


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (PLAN.replace("budget: 5", "budget: lots"), ":2: budget must be a number"),
        (PLAN.replace("budget: 5", "budget: [5]"), ":2: budget takes text"),
        (PLAN.replace("budget: 5", "bugdet: 5"), "did you mean 'budget'"),
        ('id: "a\\u0007"\ntasks: [{id: t, command: [ls]}]', ":1: the plan's id must be"),
        ("{command: [ls], run: p}", "unknown field 'run'"),
        ("{command: [ls], capture_output: maybe}", "capture_output must be True or False"),
    ],
)
def test_a_bad_plan_writes_nothing(app, submit, plan, words):
    assert words in submit(plan, status=2).stderr
    assert list(app.list()) == []
