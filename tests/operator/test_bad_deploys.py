"""What people, assistants and Prometheus are shown of a held build, and of errors being retried."""

import json
from datetime import timedelta

import pytest
from prometheus_client import CollectorRegistry

import rtq
from rtq._attempts.reports import failure_report
from rtq._cli import change
from rtq._metrics import collector
from rtq._monitor import message
from rtq._operator.tasks import sift
from rtq._store import fleet
from tests.support.builds import BuiltWorker, broken_deploy


def words(result):
    return " ".join(result.stdout.split())


def test_the_cli_explains_a_hold_and_releases_it(real_rig, cli):
    _, tasks = broken_deploy(real_rig)
    status = words(cli("status"))
    assert "held for job, whose tasks fail with KeyError on build bad. 10 tasks wait" in status
    assert f"3 job bad {tasks[2].id} KeyError: boom" in status
    assert "It waits for a fix, and has not failed: tasks fail with KeyError" in words(
        cli("why", tasks[-1].id)
    )
    assert "on bad, build bad" in words(cli("show", tasks[0].id))
    assert ": 10 ready tasks of job" in words(cli("breaker", "list"))
    (hold,) = json.loads(cli("status", "--json").stdout)["held_builds"]
    cli("breaker", "reset", hold["name"])
    assert "held for" not in words(cli("status"))


def test_the_filter_for_held_tasks_finds_those_that_wait_for_another_build(real_rig, cli):
    rig = real_rig
    _, tasks = broken_deploy(rig)
    rig.other.enqueue()
    waiting = {task.id for task in tasks}

    def found(**filters):
        return set(rig.run(sift.next_piece(sift.Filter(held=True, **filters), None, 100)).ids)

    assert {info.id for info in rig.app.list(held=True)} == found() == waiting
    assert found(error="boom") == {task.id for task in tasks[:3]}
    assert "10 a held build" in (said := words(cli("list", "--held")))
    assert "job tasks fail with KeyError on build bad" in said
    assert "rtq list --held --name job" in cli("why", tasks[-1].id).output
    BuiltWorker(rig, "fixed")
    assert {info.id for info in rig.app.list(held=True)} == found() == set()


@pytest.mark.parametrize(("is_fixed", "cancelled"), [(False, 11), (True, 1)])
def test_a_cancel_of_held_tasks_spares_those_that_a_fix_frees_meanwhile(
    real_rig, cli, monkeypatch, is_fixed, cancelled
):
    rig = real_rig
    broken_deploy(rig)
    rig.hold(rig.one(rig.other.enqueue()))

    def agree(question):
        if is_fixed:
            BuiltWorker(rig, "fixed")
        return True

    monkeypatch.setattr(change, "confirm", agree)
    cli("cancel", "--held", status=int(is_fixed))
    assert rig.app.counts()["cancelled"] == cancelled


def test_a_hold_makes_one_notification(real_rig):
    bad, _ = broken_deploy(real_rig)
    real_rig.advance(31)
    assert bad.fail_all() == 1
    (event,) = (e for e in real_rig.run(fleet.events(None, 100)) if e.kind in message.NOTABLE)
    text = message.compose([event], "default", 0)["text"]
    assert "a build is held for job: tasks fail with KeyError on build bad" in text


def test_errors_are_listed_by_cause_until_their_tasks_get_past_them(real_rig, cli):
    rig = real_rig
    tasks = rig.add_many(6, backoff="1s")
    for claim, kind in zip(rig.claim(), "AAABBC", strict=True):
        # A reader without the key sees this message for every error.
        fatal = 1 if kind == "C" else None
        rig.end(claim, failure_report("error", "encrypted", error_type=f"shop.{kind}", fatal=fatal))

    def listed(*flags):
        return {info["id"] for info in json.loads(cli("list", "--json", *flags).stdout)}

    errors = json.loads(cli("status", "--json").stdout)["errors"]
    assert [(it["count"], it["error"]) for it in errors] == [
        (3, "A: encrypted"),
        (2, "B: encrypted"),
    ]
    assert listed("--error", "shop.B") == {tasks[3].id, tasks[4].id}
    assert len(listed("--error", "encrypted")) == 6
    assert "RETRYING LATEST HANDLER AGE ERROR 3 " in words(cli("list", "--error", "encrypted"))
    cli("retry", "--error", "encrypted", "--yes")
    assert [len(task.info().actions) for task in tasks] == [0] * 5 + [1]
    cli("cancel", "--error", "shop.A", "--yes")
    rig.advance(2)
    claims = {claim.id.decode(): claim for claim in rig.claim()}
    assert listed("--retrying") == {tasks[3].id, tasks[4].id}
    rig.complete(claims[tasks[3].id])
    rig.outage(claims[tasks[4].id])
    assert rig.run(fleet.snapshot()).retrying == 0


def registry_of(rig):
    registry = CollectorRegistry()
    registry.register(rtq.App(f"redis://{rig.link.address}").collector())
    return registry


def test_metrics_name_the_handler_from_before_its_first_attempt(real_rig):
    value, job = registry_of(real_rig).get_sample_value, {"queue": "default", "handler": "job"}
    assert value("rtq_handler_attempts_total", job | {"outcome": "error"}) == 0
    broken_deploy(real_rig, max_failures=1)
    assert value("rtq_handler_attempts_total", job | {"outcome": "error"}) == 3
    assert value("rtq_handler_tasks_failed_total", job | {"reason": "failures_exhausted"}) == 3
    assert value("rtq_builds_held", {"handler": "job"}) == 1
    assert value("rtq_tasks_held", {"queue": "default", "by": "fix"}) == 7


def test_handlers_past_the_limit_share_a_label(real_rig):
    rig = real_rig
    handlers = [rig.app.task(name=f"h{n}")(lambda: None) for n in range(80)]
    worker = BuiltWorker(rig, "v1")
    rig.app.enqueue_many([handler.prepare() for handler in handlers])
    for claim in worker.claim():
        worker.complete(claim)
    rig.tidy()
    (family,) = (f for f in registry_of(rig).collect() if f.name == "rtq_handler_attempts")
    done = {
        s.labels["handler"]: s.value for s in family.samples if s.labels["outcome"] == "completed"
    }
    assert (len(done), done[collector.OTHER], sum(done.values())) == (51, 30, 80)


def test_overdue_schedules_are_counted_by_queue(real_rig):
    value = registry_of(real_rig).get_sample_value
    for n in range(3):
        real_rig.app.schedules.put(f"report-{n}", real_rig.job.prepare(), every="1h")
    assert value("rtq_schedules_overdue", {"queue": "default"}) == 0
    real_rig.advance(3700)
    assert value("rtq_schedules_overdue", {"queue": "default"}) == 3


@pytest.mark.parametrize(("hold_after", "attempts"), [({}, 20), ({"hold_after": None}, 25)])
def test_the_sandbox_holds_a_build_as_workers_do(app, sandbox, hold_after, attempts):
    settings = {}
    mail = app.task(name="mail", **hold_after)(lambda: settings["sender"])
    began = sandbox.now
    app.enqueue_many([mail.prepare() for _ in range(25)])
    assert sandbox.drain() == attempts
    settings["sender"] = "shop@example.com"
    sandbox.deploy("fixed")
    sandbox.drain(skip_waits=True)
    assert app.counts()["completed"] == 25
    assert sandbox.now - began < timedelta(seconds=29)


@pytest.mark.parametrize("options", [{"once": True}, {"max_failures": 2, "backoff": "5s"}])
def test_a_step_that_gives_up_counts_and_its_backoff_is_no_success(app, sandbox, options):
    @app.task(hold_after=3)
    def mail():
        rtq.current().step("send", lambda: {}["sender"], **options)

    app.enqueue_many([mail.prepare() for _ in range(6)])
    sandbox.drain()
    sandbox.advance("10s")
    sandbox.drain()
    assert (app.counts()["failed"], app.counts()["ready"]) == (3, 3)


@pytest.mark.parametrize("value", [0, 1001, True, "20", 2.5])
def test_hold_after_is_checked(app, value):
    with pytest.raises(rtq.InvalidInput, match="hold_after"):
        app.task(name="mail", hold_after=value)(lambda: None)
