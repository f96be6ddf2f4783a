"""Tasks that are held for a fix: what holds them, how they are listed, and what a person can do."""

import pytest

import rtq
from rtq._attempts.handoff import handoff_of
from rtq._store import actions, fleet, holds, pauses, work
from tests.support import audit, writes
from tests.support.rig import ids, waits

CAUSE, OTHER = "c" * 12, "d" * 12


def held(rig, cause=CAUSE, **options):
    task = rig.add(**options)
    assert rig.hold(rig.one(task), cause) == "pending"
    return task


def fix_fields(rig, task):
    record = audit.fields(rig.link, f"task:{task.id}")
    return [record.get(name) for name in ("fix_cause", "fix_call", "choice")]


def causes(rig):
    return {each.cause: each.count for each in rig.run(holds.causes()).shown}


def hold_keys(rig):
    prefixes = ("hold", "held", "index:held", "cause", "trial")
    return {key for key in audit.keys(rig.link) if key.startswith(prefixes)}


def test_a_held_task_is_pending_and_charged_nothing(rig):
    rig.join(build="release 2, final")
    task = rig.add(max_failures=1, max_deferrals=0, on_failure=rig.other)
    claim = rig.one()
    (subtask,) = writes.spawn_all(rig, claim, [rig.job.prepare()])
    rig.hold(claim, problem="two\nlines")
    info = task.info()
    assert (info.state, info.failures, info.deferrals, info.error) == ("pending", 0, 0, None)
    assert info.waiting_on == [rtq.Wait(kind="fix", subject=CAUSE, until=None, text="two\nlines")]
    assert (info.hold.cause, info.hold.problem) == (CAUSE, "two\nlines")
    assert (info.hold.builds, info.hold.can_choose) == (["release 2, final"], True)
    assert info.hold.since == info.attempts[0].ended_at
    assert info.attempts[0].outcome == "held"
    assert not handoff_of(info)
    assert fix_fields(rig, task) == [CAUSE, "ca11", None]
    assert "free_restarts" not in audit.fields(rig.link, f"task:{task.id}")
    assert rig.drain() == [subtask.id]


def test_no_breaker_hears_of_holds(rig):
    rig.resource("llm")
    rig.add_many(30, needs="llm")
    for claim in rig.claim():
        rig.hold(claim, kind="Diverged")
    assert audit.keys(rig.link, "breaker:*") == set()


def test_nothing_that_ends_a_wait_wakes_a_held_task(rig):
    task = rig.add()
    claim = rig.one()
    (subtask,) = writes.spawn_all(rig, claim, [rig.job.prepare()])
    open_waits = writes.receive("r", "go"), writes.sleep("s", 60), writes.ask("q")
    writes.send(rig, claim, *open_waits, writes.wait_for("w", [subtask.id]))
    rig.hold(claim)
    assert [kind for kind, _ in waits(task)] == ["fix", "question"]
    task.send("go")
    task.approve()
    rig.advance(3600)
    assert rig.drain() == [subtask.id]
    rig.tidy()
    assert (waits(task), task.info().unread_signals) == ([("fix", CAUSE)], 1)
    assert rig.exchange(1).next_in is None


def test_a_cause_makes_one_event_until_it_has_emptied(rig):
    task = held(rig)
    task.retry()
    rig.hold(rig.one())
    task.retry(reuse=True)
    rig.fail(rig.one())
    rig.hold(rig.one())
    rig.join(build="b")
    claim = rig.one()
    second = held(rig)
    rig.hold(claim)
    (event,) = rig.events("tasks_held")
    assert event.subject == CAUSE
    assert event.details == {"task": task.id, "queue": "default", "name": "job"}
    task.cancel()
    second.retry()
    rig.hold(rig.one(), OTHER)
    held(rig)
    assert [event.subject for event in rig.events("tasks_held")] == [CAUSE, OTHER, CAUSE]


def test_held_tasks_are_counted_and_listed(rig):
    rig.join(queues=["default", "mail"], build="a")
    first = held(rig)
    rig.advance(1)
    mail, odd = held(rig, queue="mail"), held(rig, OTHER, tenant="t")
    waiting = rig.add(delay="1h")
    snapshot = rig.run(fleet.snapshot())
    assert {q.name: q.awaiting_fix for q in snapshot.queues} == {"default": 2, "mail": 1}
    assert (snapshot.awaiting_fix, snapshot.workers[0].build) == (3, "a")
    total, (cause,) = rig.run(holds.causes(limit=1))
    assert (total, cause.cause, cause.count, cause.sample) == (2, CAUSE, 2, first.id)
    assert (cause.handler, cause.problem, cause.can_choose) == ("job", "it diverged", True)
    assert cause.since == first.info().hold.since
    for wanted, filters in [
        ([first, mail, odd], {"held": True}),
        ([first, mail], {"held": CAUSE}),
        ([mail], {"held": CAUSE, "queue": "mail"}),
        ([odd], {"held": True, "tenant": "t"}),
        ([odd], {"held": OTHER, "run": odd.id}),
        ([], {"held": CAUSE, "run": odd.id}),
        ([], {"held": True, "state": "failed"}),
        ([first, mail, odd, waiting], {"state": "pending"}),
    ]:
        assert ids(rig.app.list(**filters)) == ids(wanted), filters


@pytest.mark.parametrize("cause", ["", "nonsense", None, 1, CAUSE + "\n"])
def test_a_malformed_cause_is_refused(rig, cause):
    with pytest.raises(rtq.InvalidInput, match="12 hex digits"):
        rig.app.list(held=cause)


@pytest.mark.parametrize("how", ["cancel", "cancel_run", "spawner_fails", "complete"])
def test_a_hold_leaves_no_key_behind(rig, how):
    spawner = rig.add()
    claim = rig.one()
    (task,) = writes.spawn_all(rig, claim, [rig.job.prepare()])
    rig.hold(rig.one(task))
    rig.join("new", build="b")
    rig.run(pauses.change("queue", "default", True))
    assert rig.claim(worker="new") == []
    rig.run(pauses.change("queue", "default", False))
    if how == "cancel":
        task.cancel()
    elif how == "cancel_run":
        rig.app.get_run(spawner.id).cancel()
    elif how == "spawner_fails":
        rig.fail(claim, fatal=1)
    else:
        rig.complete(*rig.claim(worker="new"))
    assert (task.info().hold, causes(rig)) == (None, {})
    rig.run(work.tidy())
    assert hold_keys(rig) == set()


@pytest.mark.parametrize("choice", ["reuse", "as_new"])
@pytest.mark.parametrize("ending", ["held", "suspended", "completed"])
def test_a_choice_is_kept_until_an_attempt_gets_past_the_call(rig, choice, ending):
    task = rig.add()
    rig.fail(rig.one())
    rig.hold(rig.one())
    assert rig.run(actions.retry([task.id], "why not", by="ann", **{choice: True})) == {}
    info = task.info()
    assert (info.state, info.failures, info.hold) == ("ready", 1, None)
    assert [(a.kind, a.choice, a.by) for a in info.actions] == [("retry", choice, "ann")]
    assert rig.events("task_retried")[0].details["choice"] == choice
    rig.defer(rig.one())
    rig.fail(rig.one(), fatal=1)
    task.retry()
    claim = rig.one()
    assert fix_fields(rig, task) == [CAUSE, "ca11", choice]
    if ending == "held":
        rig.hold(claim, OTHER, call="beef")
    elif ending == "suspended":
        writes.suspend(rig, claim, writes.receive("r", "go"))
    else:
        rig.complete(claim)
    assert fix_fields(rig, task) == ([OTHER, "beef", None] if ending == "held" else [None] * 3)


def test_a_choice_is_refused_where_it_does_not_apply(rig):
    task, failed, unfit = held(rig), rig.add(), rig.add()
    rig.kill(failed)
    rig.hold(rig.one(unfit), OTHER, can_choose=None)
    for subject, options, error, words in [
        (task, {"reuse": True, "as_new": True}, rtq.InvalidInput, "contradict"),
        (task, {"as_new": True, "from_step": "a"}, rtq.InvalidInput, "cannot go with from_step"),
        (task, {"reuse": "no"}, rtq.InvalidInput, "True or False"),
        (failed, {"reuse": True}, rtq.InvalidState, "is failed, not held"),
        (unfit, {"as_new": True}, rtq.InvalidState, "cannot settle"),
    ]:
        with pytest.raises(error, match=words):
            subject.retry(**options)
    (refusal,) = rig.run(actions.retry([task.id], reuse=True, cause=OTHER)).values()
    assert f"another cause, {CAUSE}" in str(refusal)
    everything = ids([task, failed, unfit])
    assert [*rig.run(actions.retry(everything, reuse=True, dry_run=True))] == everything[1:]
    assert causes(rig) == {CAUSE: 1, OTHER: 1}
    assert task.info().actions == []


def test_a_held_task_can_be_retried_from_a_step(rig):
    task = rig.add()
    rig.fail(rig.one())
    claim = rig.one()
    writes.send(rig, claim, *(writes.step(f"s{n}") for n in range(200)))
    rig.hold(claim)
    task.retry(from_step="s1")
    info = task.info()
    assert (info.state, info.failures, [s.name for s in task.steps()]) == ("ready", 1, ["s0"])
    assert (fix_fields(rig, task), hold_keys(rig)) == ([None] * 3, set())


def test_a_runs_retry_offers_its_held_tasks_to_every_build_again(rig):
    root = rig.add()
    claim = rig.one()
    (subtask,) = writes.spawn_all(rig, claim, [rig.job.prepare()])
    with pytest.raises(rtq.InvalidState, match="no failed, cancelled or held task"):
        rig.app.get_run(root.id).retry()
    rig.hold(rig.one(subtask))
    lone = held(rig)
    for run in root, lone:
        rig.app.get_run(run.id).retry()
    assert rig.drain() == ids([subtask, lone])
    assert [action.kind for action in subtask.info().actions] == ["retry"]


@pytest.mark.parametrize("found_by", ["tidy", "trial"])
def test_a_held_task_whose_record_is_lost_is_cleared_away(rig, found_by):
    task = held(rig)
    audit.ask(rig.link, "DEL", f"{rig.link.prefix}task:{task.id}")
    rig.join(build="b")
    if found_by == "trial":
        assert rig.claim() == []
    else:
        rig.tidy()
    assert (len(rig.events("record_lost")), causes(rig)) == (1, {})
