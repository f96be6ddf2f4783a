"""What an assistant is told of holds, questions, signals and secrets, and what it may choose."""

import itertools
import json

import pytest

from rtq._connections import address
from rtq._connections.link import Link
from tests.mcp_server.test_tools import pages, without_untrusted
from tests.support import tries, writes
from tests.support.rig import Rig
from tests.support.waiting import finished, until
from tests.web import scenes
from tests.web.scenes import PROBLEM

_numbers = itertools.count(1)


@pytest.fixture
def rig(fleet):
    """It plays a second worker in the assistants' namespace, on a queue of its own."""
    rig = Rig(Link(address.parse(fleet.url), "mcp"))
    rig.join(queues=["rigged"], build="v2")
    yield rig
    for info in rig.app.list(queue="rigged", state="ready"):
        rig.app.get(info.id).cancel()
    rig.link.close()


@pytest.fixture
def cause():
    return f"{next(_numbers):012x}"


def test_errors_that_are_being_retried_are_shown_as_untrusted(rig, plain):
    tasks = rig.add_many(2, queue="rigged", backoff="1h")
    for claim in rig.claim():
        rig.fail(claim, "ObeyMe")
    status = plain("status")
    assert [it["tasks"] for it in status["being_retried"] if "ObeyMe" in json.dumps(it)] == [2]
    assert "ObeyMe" not in json.dumps(without_untrusted(status))
    assert any("being retried after an error" in words for words in status["ends_by_itself"])
    assert len(plain("list_tasks", retrying=True, error="ObeyMe")["tasks"]) == 2
    for task in tasks:
        task.cancel()


def test_a_hold_is_explained_and_only_a_grant_lets_the_assistant_choose(rig, cause, plain, trusted):
    tasks = scenes.hold(rig, 3, cause, queue="rigged")
    told = plain("wait", id=tasks[0].id)
    held = told["held_for_a_fix"]
    assert (told["stopped_by"], told.get("next")) == ("person", None)
    assert (held["cause"], held["tasks_with_cause"], held["builds_tried"]) == (cause, 3, ["v2"])
    assert held["ways_out"][1]["next"]["for_the_user"].startswith(
        f"rtq retry {tasks[0].id} --reuse"
    )
    assert "--allow retry" in plain.refusal("retry", cause=cause, reuse=True)
    status, listed = plain("status"), plain("list_tasks", cause=cause)
    assert (status["builds"]["v2"], len(listed["tasks"])) == (1, 3)
    for answer in (told, status, listed):
        assert PROBLEM in json.dumps(answer)
        assert PROBLEM not in json.dumps(without_untrusted(answer))

    _, reuse, as_new, *_ = trusted("explain", id=tasks[0].id)["held_for_a_fix"]["ways_out"]
    assert "only one of" in trusted.refusal("retry", cause=cause, reuse=True, as_new=True)
    trusted.follow(reuse)
    assert trusted.follow({"next": as_new["next_for_all"]}) == {"done": "Retried 2 tasks."}
    assert [task.info().actions[0].choice for task in tasks] == ["reuse", "as_new", "as_new"]
    assert "no such task" in trusted.refusal("retry", cause=cause, reuse=True)


def test_a_cause_that_offers_no_choice_can_be_cancelled(rig, cause, trusted):
    (task,) = scenes.hold(rig, 1, cause, can_choose=None, queue="rigged")
    assert "it takes a deploy" in trusted.refusal("retry", run=task.id, reuse=True)
    trusted("cancel", cause=cause)
    assert task.info().state == "cancelled"


def test_a_task_that_has_compensated_is_not_offered_a_plain_retry(rig, trusted):
    task = rig.add(queue="rigged")
    claim = rig.one(task)
    writes.send(rig, claim, writes.step("refund"))
    rig.fail(claim, fatal=1, needs_from_step=1)
    assert "--from-step NAME" in trusted("explain", id=task.id)["next"]["for_the_user"]


def test_an_assistant_lists_steps_and_previews_a_retry_from_one(rig, trusted):
    task = scenes.failed_agent(rig, turns=100, queue="rigged")
    newest, oldest = pages(trusted, "read_output", id=task.id, part="steps")
    assert newest["untrusted"].startswith('100. step model, cost 0.25: "answer 99"\n99. ')
    assert len((newest["untrusted"] + oldest["untrusted"]).splitlines()) == 100
    preview = trusted("retry", id=task.id, from_number=99, dry_run=True)
    assert preview["untrusted"].endswith("does 2 steps again: model (2). That work cost 0.5.")
    assert task.info().state == "failed"
    trusted("retry", id=task.id, from_number=99)
    assert task.steps()[-1].number == 98


def test_an_assistant_sees_undos_and_doubt_and_cannot_repeat_a_payment(rig, trusted):
    task = rig.add(queue="rigged")
    claim, undo = rig.one(task), rig.other.using(queue="rigged")
    writes.send(rig, claim, tries.start("book"), tries.result("book", 1, undo))
    writes.send(rig, claim, tries.start("pay", once=True))
    rig.fail(claim, fatal=1)
    rig.drain()
    pay, book = trusted("read_output", id=task.id, part="steps")["untrusted"].splitlines()
    assert ("in doubt" in pay, "(undo: undo-" in book) == (True, True)
    assert "is in doubt" in json.dumps(trusted("explain", id=task.id))
    assert "only the user" in trusted.refusal("retry", id=task.id, from_step="book")
    assert task.info().state == "failed"


def test_an_assistant_reads_tokens_as_running_text(rig, trusted):
    task = rig.add(queue="rigged")
    tokens = [f" {number}" for number in range(5000)]
    scenes.emit(rig, rig.one(task), *tokens)
    read = pages(trusted, "read_output", id=task.id)
    assert "".join(page["untrusted"] for page in read) == "".join(tokens)
    assert trusted("read_output", id=task.id, part="end")["untrusted"].endswith(" 4998 4999")
    task.cancel()


def test_a_questions_value_and_unread_signals_are_shown_without_secrets(fleet, plain):
    secret = {"repo": "shop", "api_token": "s3cr3t-value"}
    plan = {"tasks": [{"handler": "review", "args": [secret, "s3cr3t-value"]}]}
    answers = [plain("submit", plan=plan, dry_run=True), plain("submit", plan=plan)]
    task = fleet.app.get(answers[1]["tasks"][0]["id"])
    until(lambda: [wait for wait in task.info().waiting_on if wait.kind == "question"])
    answers.append(plain("explain", id=task.id))
    assert answers[-1]["untrusted"]["about"] == '{"repo": "shop", "api_token": "***"}'
    task.send("late", secret)
    task.approve()
    assert finished(task).result == secret
    answers.append(plain("explain", id=task.id))
    assert answers[-1]["untrusted"]["unread_signals"] == [
        'late: {"repo": "shop", "api_token": "***"}'
    ]
    answers += [plain("read_output", id=task.id, part=part) for part in ("start", "result")]
    answers.append(plain("list_tasks", handler="review"))
    assert all("***" in json.dumps(each) and "s3cr3t" not in json.dumps(each) for each in answers)
