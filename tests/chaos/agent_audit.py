"""Comparing the agents' stored steps with what their handlers, and their director, wrote down."""

from collections import Counter, defaultdict

from tests.support.audit import fields

HANDLERS = {"sync_agent", "async_agent", "assistant"}


def unstored_costs(link, id):
    """What the task was charged for each step that it began and never stored."""
    return [float(cost) for key, cost in fields(link, f"steps:{id}").items() if key[:5] == "cost "]


def check_steps(info, steps, written):
    """Returns how many steps ran more than once, as one may until its write is made."""
    stored = {step.name: step for step in steps if step.kind == "step"}
    runs = Counter((entry["name"], entry["attempt"]) for entry in written["step"])
    assert max(runs.values(), default=1) == 1, "an attempt ran a step twice"
    for name, attempt in runs:
        assert name not in stored or attempt <= stored[name].attempt, "a stored step ran again"
    for entry in written["stored"]:
        assert entry["name"] in stored, "a stored step was lost"
        assert entry["result"] == stored[entry["name"]].result, "a replay got another result"
    starts = [entry["attempt"] for entry in written["start"]]
    assert len(set(starts)) == len(starts), "an attempt ran twice"
    assert len(info.attempts) <= info.max_failures + info.max_deferrals + len(steps)
    return sum(count > 1 for count in Counter(name for name, _ in runs).values())


def check_costs(info, steps, unstored, written):
    """Each try costs 1. One that is cut short is charged even if its function had yet to begin."""
    stored = {step.name: step.cost for step in steps if step.kind == "step"}
    runs = Counter(entry["name"] for entry in written["step"])
    cut_short = sum(each.outcome not in ("completed", "suspended") for each in info.attempts)
    for name, cost in stored.items():
        assert runs[name] <= cost <= 1 + cut_short, "a try was free, or was charged twice"
    assert sum(runs[name] for name in runs.keys() - stored) <= sum(unstored), "a try was free"
    assert not (unstored and info.state == "completed"), "a cost never reached its step"


def check_signals(info, steps, sent, unread):
    received = [step.result.value for step in steps if step.kind == "receive" and step.ended_at]
    assert received == sent[: len(received)], "a signal was skipped, or received twice"
    assert len(received) + unread == len(sent), "a signal was lost, or kept twice"
    assert info.state != "completed" or info.result == sent[:-1]


def check_subtasks(info, steps, infos, subtasks):
    spawned = [step.result for step in steps if step.kind == "spawn"]
    assert sorted(spawned) == sorted(subtasks), "a subtask was lost, or spawned twice"
    assert info.finished_at, "it still waits"
    if info.state == "completed":
        assert all(infos[id].finished_at <= info.finished_at for id in spawned)
    elif info.reason == "dependency_failed":
        assert infos[info.cause].state == "failed"
    elif info.state == "failed":
        assert info.failures == info.max_failures
        assert {attempt.outcome for attempt in info.attempts}.isdisjoint({"error"})


def check_run(run, members, steps, unstored, cancelled_at):
    own_steps = [step for info in members for step in steps[info.id]]
    costs = [step.cost for step in own_steps] + [c for i in members for c in unstored[i.id]]
    assert run.spent == sum(costs), "a cost was lost, or counted twice"
    assert (run.state == "cancelled") == bool(cancelled_at)
    if cancelled_at:
        starts = [attempt.started_at for info in members for attempt in info.attempts]
        assert all(at <= cancelled_at for at in starts), "a task started after the cancel"
        assert all((step.ended_at or step.started_at) <= cancelled_at for step in own_steps)


def audit_agents(app, director, infos, entries):
    steps = {id: app.get(id).steps() for id in infos}
    unstored = {id: unstored_costs(app._client.link, id) for id in infos}
    subtasks, runs, reruns = defaultdict(list), defaultdict(list), 0
    for info in infos.values():
        subtasks[info.spawner].append(info.id)
        runs[info.run_id].append(info)
    assert runs.keys() == director.signals.keys(), "an agent was lost"
    for id, info in infos.items():
        try:
            reruns += check_steps(info, steps[id], entries[id])
            check_costs(info, steps[id], unstored[id], entries[id])
            check_subtasks(info, steps[id], infos, subtasks[id])
            if id in runs:
                unread = int(fields(app._client.link, f"task:{id}").get("unread", 0))
                check_signals(info, steps[id], director.signals[id], unread)
                run, cancelled_at = app.get_run(id).info(), director.cancelled_at.get(id)
                check_run(run, runs[id], steps, unstored, cancelled_at)
        except AssertionError as error:
            error.add_note(f"{info}\n{steps[id]}\n{dict(entries[id])}")
            raise
    return {
        "agents": dict(Counter(f"{infos[id].name} {infos[id].state}" for id in runs)),
        "agents' tasks": len(infos),
        "agents' attempts": dict(Counter(a.outcome for i in infos.values() for a in i.attempts)),
        "stored steps": dict(Counter(step.kind for each in steps.values() for step in each)),
        "steps that ran again before they were stored": reruns,
        "signals acknowledged": sum(map(len, director.signals.values())),
        "runs cancelled": len(director.cancelled_at),
    }
