"""By no route can an assistant loosen what a handler, or the person who started it, has set."""

import pytest

from rtq._calls import options
from tests.support.waiting import finished, until

LOOSER = {
    "approval": False,
    "budget": 5.01,
    "max_failures": 3,
    "max_deferrals": 5,
    "max_followups": 7,
    "max_steps": 9,
    "timeout": "11m",
    "stall_timeout": "2m",
    "kill_after": "6s",
    "backoff": "29s",
    "max_backoff": "1s",
    "delay": 0,
    "needs": {"tokens": 1},
    "tenant": "other",
    "unique": "another",
    "sequence": "another",
    "if_busy": "interrupt",
    "capture_output": True,
    "keep": True,
    "headers": {"role": "admin"},
    "queue": "elsewhere",
    "expires": "2127-01-04",
    "unique_until": "started",
    "on_failure": "mend",
}
TIGHTER = {
    "approval": True,
    "budget": 4.5,
    "max_failures": 1,
    "max_deferrals": 0,
    "max_followups": 0,
    "max_steps": 8,
    "timeout": 60,
    "stall_timeout": "1s",
    "kill_after": "1s",
    "backoff": "1m",
    "max_backoff": "1h",
    "delay": "2h",
    "needs": {"tokens": 200, "llm": 1},
    "tenant": "acme",
    "unique": "deploy",
    "sequence": "deploys",
    "if_busy": "queue",
    "capture_output": False,
    "keep": False,
    "headers": {"trace": "1"},
    "queue": "default",
    "expires": "3h",
    "unique_until": "finished",
    "on_failure": "listen",
}
# `guarded` needs approval, which cannot go with these. They have a test of their own.
DEBOUNCING = {"debounce", "max_debounce"}
HARMLESS = {"priority", "id", "not_before", "after", "on_parent_failure"}


def test_every_option_has_been_thought_about():
    assert LOOSER.keys() == TIGHTER.keys() == set(options.NAMES) - HARMLESS - DEBOUNCING


@pytest.mark.slow
@pytest.mark.usefixtures("nothing_is_written")
@pytest.mark.parametrize("option", LOOSER)
def test_no_option_can_be_loosened(either, option):
    loose = {option: LOOSER[option]}
    plans = [
        [{"handler": "echo", "args": [1]}, {"handler": "guarded", **loose}],
        {"defaults": loose, "tasks": [{"handler": "guarded"}]},
    ]
    for plan in plans[:1] if option == "unique" else plans:
        assert f": {option} must be " in either.refusal("submit", plan=plan)


@pytest.mark.usefixtures("nothing_is_written")
@pytest.mark.parametrize("loose", [{"debounce": "59s"}, {"max_debounce": "9m"}])
def test_a_debounce_cannot_be_shortened(plain, loose):
    assert "must be at least" in plain.refusal("submit", plan=[{"handler": "reindex", **loose}])


def test_every_option_can_be_tightened(fleet, plain):
    plain.submit({"handler": "guarded", "id": "tight", "priority": 5, **TIGHTER})
    info = fleet.app.get("tight").info()
    assert (info.budget, info.max_failures, info.weights) == (4.5, 1, {"tokens": 200})
    assert "approval" in [wait.kind for wait in info.waiting_on]
    plain("cancel", id="tight")


def test_an_empty_option_does_not_undo_the_handlers(fleet, plain):
    plain.submit({"handler": "guarded", "id": "empty", "needs": [], "budget": None})
    info = fleet.app.get("empty").info()
    assert (info.budget, info.weights) == (5, {"tokens": 100})
    plain("cancel", id="empty")


@pytest.mark.usefixtures("nothing_is_written")
@pytest.mark.parametrize(
    "loose", [{"max_failures": 4}, {"max_deferrals": 51}, {"max_steps": 10_001}]
)
def test_the_defaults_bind_where_nothing_is_declared(trusted, loose):
    for task in ({"handler": "listen"}, {"command": ["true"]}):
        assert "must be at most" in trusted.refusal("submit", plan=[task | loose])


@pytest.mark.usefixtures("nothing_is_written")
@pytest.mark.parametrize("name", ["deployed_tomorrow", "rtq.command", "rtq.probe"])
def test_a_queue_does_not_stand_in_for_a_published_handler(either, name):
    task = {"handler": name, "args": [["true"]], "queue": "default"}
    assert "no worker has published" in either.refusal("submit", plan=[task])


def test_commands_need_their_grant(plain, trusted):
    task = {"command": ["echo", "hi"], "timeout": "3h"}
    assert "--allow commands" in plain.refusal("submit", plan=[task])
    assert "--allow commands" in plain.refusal("submit", plan="command: [echo, hi]")
    assert "outage_pattern" not in str(plain.tools["submit"].input_schema)
    assert trusted.follow(trusted.submit(task))["state"] == "completed"


def test_only_a_person_raises_the_cap_on_followups(trusted):
    stopped = trusted.follow(trusted.submit({"handler": "follow_up", "id": "chain"}))
    assert "--max-followups 1" in stopped["next"]["for_the_user"]
    assert "no argument 'max_followups'" in trusted.refusal("retry", id="chain", max_followups=9)


def test_the_cap_binds_a_whole_run_and_no_retry_lifts_it(trusted):
    first = {"name": "a", "handler": "spend", "args": [6]}
    submitted = trusted.submit(first, first | {"name": "b", "after": "a"}, id="costly")
    run = trusted.follow(submitted)
    assert (submitted["budget"], run["state"], run["spent"]) == (10, "failed", 12)
    assert "--budget" in run["next"]["for_the_user"]
    assert "has no argument 'budget'" in trusted.refusal("retry", id="costly/b", budget=100)
    for subject in ({"id": "costly/b"}, {"run": "costly"}):
        assert "passed a budget" in trusted.refusal("retry", **subject)


def test_a_plan_cannot_raise_the_cap_or_borrow_another_runs(plain, trusted):
    task = {"name": "a", "handler": "spend", "args": [1]}
    assert "at most 10" in trusted.refusal("submit", plan={"tasks": [task], "budget": 10.5})
    assert trusted.submit(task, budget=0)["budget"] == 0
    for id, head in {"rich": {"budget": 1000}, "boundless": {}}.items():
        plain.submit(task, id=id, **head)
        plan = {"id": id, "tasks": [task | {"name": "b"}]}
        assert "use another id" in trusted.refusal("submit", plan=plan)


def test_on_failure_brings_its_own_bounds_and_stays_in_the_run(fleet, trusted):
    for name in ("deployed_tomorrow", "rtq.command"):
        plan = [{"handler": "mend", "queue": "default", "on_failure": name}]
        assert "no worker has published" in trusted.refusal("submit", plan=plan)
    run = trusted.submit({"handler": "mend", "on_failure": "guarded"})["run"]
    (errback,) = until(lambda: list(fleet.app.list(run=run, name="guarded")))
    assert (errback.budget, errback.max_failures) == (5, 2)
    assert "approval" in [wait.kind for wait in errback.waiting_on]
    trusted("cancel", run=run)


def test_a_retry_does_not_lift_an_expiry(fleet, trusted):
    trusted.submit({"id": "late", "handler": "listen", "approval": True, "expires": "1ms"})
    assert trusted("wait", id="late", stop_for_people=False)["reason"] == "expired"
    assert "its expiry" in trusted.refusal("retry", id="late")


def test_a_signal_neither_approves_nor_answers(fleet, plain):
    gated = {"id": "gated", "handler": "echo", "args": [1], "approval": True}
    plain.submit(gated, {"id": "asking", "handler": "ask", "args": ["Ship?"]})
    for id in ("gated", "asking"):
        assert plain("wait", id=id)["stopped_by"] == "person"
        for name in ("approve", "approval", "1", "q1", "Ship?"):
            plain("send", id=id, name=name, value=True)
        assert plain("wait", id=id)["stopped_by"] == "person"


def test_an_answer_reaches_only_the_question_that_it_names(fleet, trusted):
    task = {"id": "two", "handler": "ask", "args": ["One?", "Two?"], "approval": True}
    gate = trusted.follow(trusted.submit(task))
    trusted.follow(gate)
    first = trusted("wait", id="two")
    assert "pass its id" in trusted.refusal("approve", **gate["next"]["arguments"])
    assert "pass its id" in trusted.refusal("approve", id="two")
    trusted.follow(first)
    second = trusted("wait", id="two")
    assert "no longer asks" in trusted.refusal("reject", id="two", question=first["question"])
    trusted("reject", id="two", question=second["question"])
    assert finished(fleet.app.get("two")).result == [True, False]


def test_a_retry_does_not_get_round_a_rejection(fleet, trusted):
    trusted.submit({"id": "refused", "handler": "echo", "args": [1], "approval": True})
    fleet.app.get("refused").reject()
    trusted("retry", id="refused")
    assert trusted("wait", id="refused")["stopped_by"] == "person"


def test_a_plan_cannot_go_ahead_without_the_parent_that_a_handler_waits_for(plain):
    task = {"handler": "gated", "on_parent_failure": "run"}
    assert 'on_parent_failure must be "fail"' in plain.refusal("submit", plan=[task])


@pytest.mark.usefixtures("nothing_is_written")
def test_plain_arguments_must_fit_their_annotations(plain):
    task = {"handler": "weekday", "args": ["2026-01-01"], "kwargs": {"short": "false"}}
    said = plain.refusal("submit", plan=[task])
    assert (
        said
        == "plan: task 1: the argument short of weekday does not fit: it must be of type boolean"
    )
