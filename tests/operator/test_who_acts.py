"""Every action says who did it, in the task's history and in the events."""

import getpass
import socket

import pytest

import rtq
from rtq._operator.changing import changes, controls
from rtq._operator.changing.changes import Targets
from rtq._operator.fleet import status
from rtq._operator.tasks.selection import Selection

ME = f"{getpass.getuser()}@{socket.gethostname()}"


def history(task):
    return [(action.kind, action.by) for action in task.info().actions]


def signed(rig):
    events = rig.run(status.events(None, 1000))
    return [status.event_text(event) for event in events if "by" in event.details]


def act(rig, change, *ids, by="ann", **how):
    return rig.run(changes.apply(change, Targets(list(ids)), by, **how))


def test_each_change_to_a_task_is_signed(rig):
    task = rig.add(id="a", approval=True)
    act(rig, changes.reject(), "a")
    act(rig, changes.retry(), "a", by="bob")
    act(rig, changes.approve(), "a")
    rig.run(controls.send("a", "go", "a secret", "cat"))
    act(rig, changes.cancel(), "a")
    assert history(task) == [
        ("reject", "ann"),
        ("retry", "bob"),
        ("approve", "ann"),
        ("cancel", "ann"),
    ]
    act(rig, changes.purge(), "a")
    assert signed(rig) == [
        "task a rejected by ann",
        "task a retried by bob",
        "task a approved by ann",
        "task a signalled by cat",
        "task a cancelled by ann",
        "task a purged by ann",
    ]


def test_queues_and_breakers_are_signed(rig):
    for paused in (True, True, False):
        rig.run(controls.set_paused("queue", "default", paused, "ann"))
    rig.run(controls.open_breaker("llm", "10m", "bob"))
    for _ in range(2):
        rig.run(controls.reset_breaker("llm", "cat"))
    assert signed(rig) == [
        "queue default paused by ann",
        "queue default resumed by ann",
        "breaker llm opened for 10m, by an operator (bob)",
        "breaker llm closed: an operator reset it (cat)",
    ]


def test_what_changes_nothing_leaves_no_trace(rig):
    task = rig.add(id="a")
    assert act(rig, changes.cancel(), "a", dry_run=True).words == "Would cancel task a."
    assert act(rig, changes.retry(), "a").refused.keys() == {"a"}
    assert (history(task), signed(rig)) == ([], [])
    for by in ("ann", "bob"):
        act(rig, changes.cancel(), "a", by=by)
    assert (history(task), signed(rig)) == ([("cancel", "ann")], ["task a cancelled by ann"])


def test_a_bulk_change_makes_one_event_though_its_first_slice_is_refused(rig):
    tasks = rig.add_many(70)
    ids = [f"gone{number}" for number in range(70)] + [task.id for task in tasks]
    progress = []
    result = act(rig, changes.cancel(), *ids, on_progress=progress.append)
    assert (len(result.changed), len(result.refused), sum(progress)) == (70, 70, 140)
    assert signed(rig) == [f"task {tasks[0].id} cancelled by ann, in a request for 140 tasks"]
    assert history(tasks[-1]) == [("cancel", "ann")]


def test_a_change_to_a_run_is_in_each_of_its_tasks(rig):
    first, later = rig.add(id="a"), rig.job.using(id="b").prepare()
    rig.complete(rig.one(), then=[later])
    rig.run(changes.apply_to_run(changes.cancel(), "a", "ann"))
    rig.run(changes.apply_to_run(changes.retry(), "a", "bob"))
    assert history(rig.app.get("b")) == [("cancel", "ann"), ("retry", "bob")]
    assert (history(first), signed(rig)) == ([], ["run a cancelled by ann", "run a retried by bob"])


def test_a_name_cannot_add_options_or_steer_a_terminal(rig):
    task = rig.add(id="a", budget=1)
    task.cancel()
    act(rig, changes.retry(), "a", by="ann\nbudget 99\n\n\x1b[2J\udc80" + "x" * 500)
    by = task.info().actions[-1].by
    assert by.startswith("ann budget 99 \\x1b[2J\\udc80x")
    assert (len(by), task.info().budget) == (200, 1)


def test_a_program_signs_as_its_user_and_a_handler_as_its_task(app, sandbox):
    @app.task
    def stop(id):
        app.get(id).cancel()

    first, second = (stop.using(delay="1h").enqueue("") for _ in range(2))
    first.cancel()
    stop.using(id="stopper").enqueue(second.id)
    sandbox.drain()
    assert history(first) + history(second) == [("cancel", ME), ("cancel", "task stopper")]


def test_the_cli_signs_and_shows_it(real_rig, cli):
    real_rig.add(id="a")
    cli("cancel", "a")
    assert f"cancel by {ME} at " in cli("show", "a").stdout
    assert f"task a cancelled by {ME}\n" in cli("events").stdout


def test_a_programs_signals_make_no_events(rig):
    rig.add().send("go")
    assert signed(rig) == []


@pytest.mark.parametrize("answer", [changes.approve, changes.reject])
def test_a_plain_answer_never_reaches_a_question(app, sandbox, answer):
    task = app.task(name="ask")(lambda: rtq.current().ask("Ship?").approved).enqueue()
    sandbox.drain()
    run = sandbox._link.run
    assert run(changes.find(answer(), Selection(unapproved=True))).ids == []
    assert run(changes.apply(answer(), Targets([task.id]), "ann")).refused.keys() == {task.id}
    assert run(changes.apply(answer(question="1"), Targets([task.id]), "ann")).changed == [task.id]
