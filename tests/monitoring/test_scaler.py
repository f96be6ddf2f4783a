"""The queries of examples/kubernetes/scaled-object.yaml, on a real Prometheus."""

import json
import subprocess

import pytest

from rtq._store import clock, work
from tests.monitoring.manifests import TRIGGERS
from tests.support.processes import ROOT
from tests.support.rig import Rig
from tests.support.servers import free_port, program
from tests.support.waiting import until


@pytest.mark.slow
def test_the_slots_that_it_asks_for_follow_a_real_fleet(fleet, server, prometheus):
    ports = [free_port(), free_port()]
    monitors = [fleet.start("monitor", "--metrics", f"127.0.0.1:{port}") for port in ports]
    query = prometheus({"rtq": ports})

    def asks_for(slots):
        """None stands for an empty answer, at which KEDA leaves the workers as they are."""
        since = query("vector(time())")[0][1]
        until(lambda: query(f"min(timestamp(up)) > {since}"), every=0.1)
        assert query(TRIGGERS["slots"]["query"]) == ([] if slots is None else [({}, str(slots))])

    until(lambda: query("sum(up) == 2"), 60, 0.2)
    asks_for(0)  # No task or worker has ever been there.
    assert query(TRIGGERS["new-deploy"]["query"]) == [({}, "1")]

    rig = Rig(fleet.app._client.link, lease=600)
    rig.run(work.leave("w"))
    rig.add_many(25), rig.add_many(9, delay="1d"), rig.add_many(9, queue="other")
    asks_for(25)  # A backlog with no worker, which both monitors report.

    rig.join()
    claims = rig.claim()
    rig.exchange(started=claims[:10])
    asks_for(25)  # Nothing waits, and the workers are busy.
    assert query(TRIGGERS["recent-attempts"]["query"]) == []

    for claim in claims:
        rig.complete(claim)
    rig.run(work.leave("w"))
    rig.app.breaker("llm").open("1h")
    rig.add_many(500, needs=["llm"])
    asks_for(0)  # An open breaker.
    assert query(TRIGGERS["recent-attempts"]["query"]) == [({}, "1")]

    rig.run(clock.advance(rig.link.prefix, 3_601_000))
    monitors[0].stop()
    asks_for(1)  # The breaker's probe is due, and one monitor is enough to say so.

    server.kill()
    asks_for(None)


def test_the_guide_shows_the_real_query():
    assert TRIGGERS["slots"]["query"] in (ROOT / "docs/guides/autoscale.md").read_text()


def series(name, values, pod="a", **labels):
    pairs = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return {"series": f'{name}{{job="rtq",pod="{pod}",{pairs}}}', "values": values}


def case(trigger, inputs, answers):
    """`inputs` have a sample every 15 s. `answers` has the value, or None, at some times."""
    checks = [
        {
            "expr": TRIGGERS[trigger]["query"],
            "eval_time": at,
            "exp_samples": [] if value is None else [{"labels": "{}", "value": value}],
        }
        for at, value in answers.items()
    ]
    return {"interval": "15s", "input_series": inputs, "promql_expr_test": checks}


def test_the_triggers_follow_short_tasks_deploys_and_lost_monitors(tmp_path):
    attempts = {"queue": "default", "outcome": "completed"}
    cases = [
        # A task ends at 1m and at 11m. The monitor that starts at 20m has the same old total.
        case(
            "recent-attempts",
            [
                series("rtq_attempts_total", "7x3 8x39 9x35 stale", **attempts),
                series("rtq_attempts_total", "_x80 9x20", pod="b", **attempts),
            ],
            {"45s": None, "1m": 1, "2m30s": 1, "10m": None, "11m": 1, "21m": None},
        ),
        # A monitor fails its scrapes from 5m to 9m, and is replaced at 10m.
        case(
            "new-deploy",
            [series("up", "1x19 0x15 1x3 stale"), series("up", "_x40 1x20", pod="b")],
            {"4m": None, "6m": None, "9m15s": None, "10m": 1, "11m45s": 1, "12m": None},
        ),
        # Every monitor is gone from 2m.
        case(
            "slots",
            [
                series("rtq_workers", "3x7 stale"),
                series("rtq_tasks_runnable", "4x7 stale", queue="default"),
                series("rtq_tasks", "30x7 stale", queue="default", state="in_progress"),
            ],
            {"1m": 34, "2m": None},
        ),
    ]
    assert TRIGGERS["slots"]["ignoreNullValues"] == "false"
    (tmp_path / "cases.yml").write_text(json.dumps({"tests": cases}))
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "cases.yml"], check=True)
