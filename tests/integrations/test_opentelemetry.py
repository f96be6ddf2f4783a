"""The spans that real runners export."""

from collections import Counter

import pytest

from tests.support.waiting import outcomes

APP = "tests.integrations.apps.traced"


def attribute(span, name):
    return span["attributes"].get(name) or span["attributes"].get(f"messaging.{name}")


def named(spans, name, handler=None):
    found = [each for each in spans if each["name"] == name]
    found = [each for each in found if handler in (None, attribute(each, "rtq.handler"))]
    return sorted(found, key=lambda span: span["start_time"])


def endings(spans):
    return [(attribute(each, "rtq.outcome"), each["status"]["status_code"]) for each in spans]


def traces(spans):
    return {span["context"]["trace_id"] for span in spans}


@pytest.mark.slow
def test_a_run_is_one_trace_from_the_request_on(fleet, drained):
    assert fleet.start(python=["-m", APP]).wait(60) == 0
    spans = drained(APP, "spans")
    assert len(traces(spans)) == 1
    assert Counter(span["name"] for span in spans) == {
        "request": 1,
        "send default": 4,  # The agent, the batch, the subtask and the follow-up.
        "process default": 8,  # With the agent's retry and resume, and the `on_failure`.
        "step left": 1,
        "step right": 1,
        "step divide": 1,
    }
    by_id = {span["context"]["span_id"]: span for span in spans}
    assert [span["name"] for span in spans if span["parent_id"] not in by_id] == ["request"]

    (send,), attempts = (named(spans, f"{verb} default", "agent") for verb in ("send", "process"))
    assert endings(attempts) == [("error", "ERROR"), ("suspended", "UNSET"), ("completed", "UNSET")]
    assert (send["kind"], attempts[0]["kind"]) == ("SpanKind.PRODUCER", "SpanKind.CONSUMER")
    for each in attempts:
        assert by_id[each["parent_id"]] is by_id[each["links"][0]["context"]["span_id"]] is send
    assert attempts[0]["attributes"] == {
        "error.type": "builtins.KeyError",
        "messaging.system": "rtq",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "default",
        "messaging.message.id": "agent",
        "messaging.rtq.handler": "agent",
        "messaging.rtq.run_id": "agent",
        "messaging.rtq.attempt": 1,
        "messaging.rtq.outcome": "error",
    }
    for name in ("step left", "step right"):
        assert by_id[named(spans, name)[0]["parent_id"]] is attempts[0]
    assert attribute(named(spans, "step divide")[0], "error.type") == "builtins.ZeroDivisionError"
    assert [n for span in spans if (n := attribute(span, "batch.message_count"))] == [2]
    assert fleet.app.get("whose").result() == "7"
    assert "hunter2" not in str(spans)


def test_runs_with_no_sender_are_a_trace_each_and_only_errors_are_errors(fleet, drained):
    bumpy = fleet.task("bumpy")
    fleet.task("typed", "hunter2")
    fleet.task("boom", 1, max_failures=1, headers={"refuse": "yes"})
    spans = drained(APP, "spans")
    expected = ["deferred", "outage", "suspended", "completed"]
    assert outcomes(bumpy) == expected
    assert endings(named(spans, "process default", "bumpy")) == [(o, "UNSET") for o in expected]
    assert endings(named(spans, "process default", "typed")) == [("error", "ERROR")]
    (refused,) = named(spans, "process default", "boom")
    assert attribute(refused, "error.type") == "builtins.PermissionError"
    assert len(traces(spans)) == 3
    assert "hunter2" not in str(spans)


@pytest.mark.slow
def test_a_killed_attempt_leaves_a_span_in_its_trace(fleet, drained):
    parent = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    fleet.task("crash", max_failures=1, headers=parent, priority=1)
    fleet.task("ahang", max_failures=1, headers=parent, timeout=0.1)
    spans = drained(APP, "spans", flushed=['"crashed"', '"timeout"'])
    assert sorted(endings(named(spans, "settle default"))) == [
        ("crashed", "ERROR"),
        ("timeout", "ERROR"),
    ]
    assert traces(spans) == {f"0x{'a' * 32}"}


@pytest.mark.slow
def test_a_killed_attempt_stays_in_the_trace_of_a_run_with_no_sender(fleet, drained):
    crash = fleet.handler("crash", max_failures=1)
    crash.using(id="first", on_failure=crash).enqueue()
    spans = drained(APP, "spans", flushed=['"first"', '"on-failure'])
    assert len(named(spans, "settle default")) == 2
    assert len(traces(spans)) == 1
