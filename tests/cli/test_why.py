import json
import shlex

import pytest

from rtq._store import pauses


def limited(rig, **limit):
    rig.resource("db", **limit)
    rig.add(needs="db")
    rig.one()
    return rig.add(needs="db")


def after(rig, act, **options):
    task = rig.add(**options)
    act(task)
    return task


def open_and_pause(rig):
    rig.app.breaker("llm").open("1h")
    rig.run(pauses.change("queue", "default", True))


def grandchild(rig, root):
    return rig.add(after=rig.add(after=root))


CASES = {
    "date": (lambda r: r.add(not_before="2127-01-04"), "at 2127-01-04 00:00:00Z", "wait"),
    "backoff": (
        lambda r: after(r, lambda t: r.fail(r.one()), backoff=600),
        "1 of 3 failures",
        "wait",
    ),
    "deferral": (
        lambda r: after(r, lambda t: r.defer(r.one(), delay_ms=10**7)),
        "its deferral",
        "wait",
    ),
    "approval": (lambda r: r.add(approval=True), "approval", "approve"),
    "parent": (
        lambda r: grandchild(r, r.add(id="root", approval=True)),
        "root cause is task root",
        "approve root",
    ),
    "breaker": (
        lambda r: after(r, lambda t: r.app.breaker("llm").open("1h"), needs="llm"),
        "and probes in",
        "wait",
    ),
    "breaker and pause": (
        lambda r: after(r, lambda t: open_and_pause(r), needs="llm"),
        "closes by itself",
        "resume default",
    ),
    "running parent and approval": (
        lambda r: r.add(after=after(r, lambda t: r.one()), approval=True),
        "approval",
        "approve",
    ),
    "concurrency": (lambda r: limited(r, concurrency=1), "db is at its concurrency limit", "why"),
    "rate": (lambda r: limited(r, rate="1/h"), "More of it frees in", "wait"),
    "paused": (
        lambda r: after(r, lambda t: r.run(pauses.change("queue", "default", True))),
        "paused",
        "resume default",
    ),
    "no worker": (lambda r: r.add(queue="gpu"), "No live worker has the handler job", "worker"),
    "slot": (lambda r: r.add(), "free slot", "wait"),
    "running": (
        lambda r: after(r, lambda t: r.one()),
        "on worker w.\nIts last heartbeat was",
        "wait",
    ),
    "silent": (
        lambda r: after(r, lambda t: (r.one(), r.advance(31))),
        "heartbeat has stopped",
        "workers",
    ),
    "stopping": (
        lambda r: after(r, lambda t: (r.one(), t.cancel(), t.retry())),
        "yet to stop",
        "wait",
    ),
    "completed": (lambda r: after(r, lambda t: r.complete(r.one())), "It completed", "show"),
    "cancelled": (lambda r: after(r, lambda t: t.cancel()), "was cancelled", "retry"),
    "failures": (
        lambda r: after(r, lambda t: [r.fail(r.one(), k) for k in "ABC"]),
        "attempt 2, error: B: boom",
        "retry",
    ),
    "deferrals": (
        lambda r: after(r, lambda t: r.defer(r.one()), max_deferrals=0),
        "deferred more",
        "retry",
    ),
    "budget": (
        lambda r: after(r, lambda t: r.update(r.one(), "spend", "3", 1), budget=2),
        "3 spent of 2",
        "retry",
    ),
    "follow-ups": (
        lambda r: after(r, lambda t: r.complete(r.one(), then=[r.job.prepare()]), max_followups=0),
        "max_followups, its own: 0 of 0 are used, and it needed 1 more",
        "retry",
    ),
    "dependency": (
        lambda r: grandchild(r, after(r, r.kill, id="root")),
        "ValueError: boom",
        "retry root",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_why_explains_and_gives_a_command_that_exists(rig, cli, case):
    make, words, next_command = CASES[case]
    task = make(rig)
    said = cli("why", task.id).stdout
    assert words in said
    assert ("no action is needed" in said) == (next_command == "wait" and case != "running")
    told = json.loads(cli("why", task.id, "--json").stdout)
    assert told["next"].startswith(f"rtq {next_command}")
    cli(*shlex.split(told["next"])[1:], "--help")
    assert task.id in cli("show", task.id).stdout
    assert task.info().state in cli("list", "--no-group").stdout


def test_status_and_wait_ask_for_action_only_where_it_is_needed(rig, cli):
    task = rig.add(needs="llm")
    rig.app.breaker("llm").open("1h")
    for said in cli("status").stdout, cli("wait", task.id, "--timeout", 0.01, status=124).stderr:
        (line,) = (each for each in said.splitlines() if "llm" in each)
        assert "closes by itself" in line
        assert "Next:" not in line
    cli("pause", "default")
    said = cli("wait", task.id, "--timeout", 0.01, status=124).stderr
    assert "Next: rtq resume default" in said


def test_the_next_command_is_safe_to_paste(rig, cli):
    task = rig.add(id="--yes;$(rm)'", approval=True)
    cli(*shlex.split(json.loads(cli("why", "--json", "--", task.id).stdout)["next"])[1:])
    assert task.info().state == "ready"


@pytest.mark.slow
def test_a_long_cancelled_chain_leads_to_its_first_task(rig, cli, follow_advice):
    calls = [
        rig.job.using(id=str(n), after=str(n - 1) if n else None).prepare() for n in range(600)
    ]
    rig.app.enqueue_many(calls)
    cli("cancel", "--all", "--yes")
    assert len(cli("why", "599").stdout.splitlines()) < 10
    assert follow_advice("599") == "rtq retry 0"
