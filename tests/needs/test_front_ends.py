"""Pausing a handler, and what people are shown of that and of steps that wait."""

import json

import prometheus_client
import pytest

import rtq
from tests.needs.steps import running, start, suspended
from tests.support.rig import ids, waits


def test_a_paused_handler_waits_in_every_queue_and_keeps_its_order(rig):
    rig.join(queues=["default", "slow"])
    rig.resource("db", concurrency=1)
    (started,) = running(rig, 1, needs=["db"])
    paused = [rig.add(), rig.add(needs=["db"]), rig.add(queue="slow")]
    rig.app.pause(handler="job")
    paused.append(rig.add())
    other = rig.other.using(needs=["db"]).enqueue()
    assert rig.complete(started) == "completed"
    assert (rig.drain(), waits(paused[0])) == ([other.id], [("paused", "job")])
    rig.app.resume(handler="job")
    order = rig.drain()
    order.remove(paused.pop(2).id)
    assert order == ids(paused)
    assert [event.subject for event in rig.events("handler_paused")] == ["job"]


def test_a_pause_holds_the_trials_of_held_tasks(rig):
    rig.join(build="1")
    rig.hold(*running(rig, 1))
    rig.app.pause(handler="job")
    rig.join(build="2")
    assert not rig.claim()
    rig.app.resume(handler="job")
    assert len(rig.claim()) == 1


@pytest.mark.parametrize("given", [{}, {"queue": "a", "handler": "b"}, {"handler": "a b"}])
def test_a_pause_takes_one_valid_name(app, given):
    with pytest.raises(rtq.InvalidInput):
        app.pause(**given)


def test_the_cli_pauses_a_handler_and_says_how_to_resume_it(cli, real_rig):
    task = real_rig.add()
    assert "did you mean" in cli("pause", "--handler", "jobb").output.lower()
    cli("resume", "--handler", "jobb"), cli("pause", status=2)
    reply = json.loads(cli("pause", "--handler", "job", "--json").output)
    assert reply == {"handler": "job", "paused": True, "changed": True}
    assert "Handler job is paused, with 1 ready task." in cli("status").output
    assert "rtq resume --handler job" in cli("why", task.id).output
    cli("resume", "--handler", "job")
    assert json.loads(cli("status", "--json").output)["paused_handlers"] == []


def test_the_cli_shows_what_steps_wait_for(cli, real_rig):
    def says(*args):
        return " ".join(cli(*args).output.split())

    real_rig.resource("llm", concurrency=1)
    real_rig.app.breaker("crm").open("1h")
    holder, in_place = running(real_rig, 2)
    start(real_rig, holder), start(real_rig, in_place)
    (id,) = suspended(real_rig, 1, "crm")
    assert "Its step 'model' waits to start. The breaker of crm was opened" in says("why", id)
    assert f"1 of 1, in use by {holder.id.decode()}" in says("why", in_place.id.decode())
    assert "step model: breaker crm" in says("list")
    for words in "1 for a step's needs", "crm is open, with 1 step waiting.", "Limits keep 1 step":
        assert words in says("status")


def test_resources_lists_a_name_that_only_steps_wait_for(cli, real_rig):
    real_rig.resource("repo:*", concurrency=1)
    for claim in running(real_rig, 2):
        start(real_rig, claim, "repo:api")
    assert "repo:api" in cli("resources").output


def test_the_metrics_count_waiting_steps_and_runnable_tasks(real_rig, server):
    real_rig.app.breaker("crm").open("1h")
    suspended(real_rig, 2, "crm")
    real_rig.add_many(3), real_rig.other.enqueue(), real_rig.app.pause(handler="other")
    registry = prometheus_client.CollectorRegistry()
    registry.register(rtq.App(server.url).collector())
    value, queue = registry.get_sample_value, {"queue": "default"}
    assert value("rtq_steps_waiting", queue | {"by": "breaker"}) == 2
    assert value("rtq_tasks_suspended", queue | {"waiting_for": "needs"}) == 2
    assert (value("rtq_tasks_runnable", queue), value("rtq_handlers_paused")) == (3, 1)
