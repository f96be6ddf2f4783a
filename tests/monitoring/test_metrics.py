import json
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest

import rtq
from rtq._connections import scripts
from rtq._metrics import collector
from rtq._store import clock, work
from tests.support.builds import BuiltWorker
from tests.support.processes import ROOT
from tests.support.rig import Rig
from tests.support.servers import free_port, program
from tests.support.waiting import finished, until
from tests.web import scenes

GRAFANA = ROOT / "grafana"
RULES = yaml.safe_load((GRAFANA / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((GRAFANA / "dashboards/rtq.json").read_text())["panels"]


def get(port, path):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=20) as response:
        return response.read().decode()


def registry_of(rig):
    registry = CollectorRegistry()
    registry.register(rtq.App(f"redis://{rig.link.address}").collector())
    return registry


def test_the_collector_reports_what_happened(real_rig):
    rig, value = real_rig, registry_of(real_rig).get_sample_value
    rig.add_many(3)
    slow, failing, _orphan = rig.claim()
    rig.update(slow, "spend", "0.25", 1)
    rig.advance(200)
    rig.complete(slow)
    rig.fail(failing, fatal=1)
    rig.reap()
    rig.app.breaker("llm").open("1h")
    rig.add_many(2, needs="llm")
    rig.add(queue="nobody")
    rig.add(approval=True)
    rig.advance(100)
    default = {"queue": "default"}
    assert [value("rtq_tasks", default | {"state": s}) for s in rtq.State] == [1, 3, 0, 0, 1, 1, 0]
    assert value("rtq_tasks_enqueued_total", default) == 6
    assert value("rtq_attempts_total", default | {"outcome": "error"}) == 1
    assert value("rtq_attempts_total", default | {"outcome": "timeout"}) == 0
    assert value("rtq_tasks_failed_total", default | {"reason": "fatal"}) == 1
    assert (value("rtq_orphans_total", default), value("rtq_spent_total", default)) == (1, 0.25)
    assert value("rtq_tasks_held", default | {"by": "breaker"}) == 2
    assert value("rtq_tasks_held", {"queue": "nobody", "by": "no_worker"}) == 1
    assert value("rtq_breakers", {"resource": "llm", "state": "open"}) == 1
    assert value("rtq_breaker_openings_total", {"resource": "llm"}) == 1
    assert value("rtq_attempt_run_seconds_bucket", default | {"le": "120.0"}) == 0
    assert value("rtq_attempt_run_seconds_bucket", default | {"le": "600.0"}) == 3
    assert 100 <= value("rtq_oldest_ready_age_seconds", default) < 200
    assert (
        value("rtq_tasks_awaiting_approval") == value("rtq_workers") == value("rtq_redis_up") == 1
    )


def test_held_tasks_are_counted_by_queue_until_they_resume(real_rig):
    rig, value = real_rig, registry_of(real_rig).get_sample_value
    rig.join(queues=["default", "mail"])
    first, _ = scenes.hold(rig, 2, queue="mail")
    assert value("rtq_tasks_awaiting_fix", {"queue": "mail"}) == 2
    assert value("rtq_tasks_awaiting_fix", {"queue": "default"}) == 0
    first.retry(reuse=True)
    assert value("rtq_tasks_awaiting_fix", {"queue": "mail"}) == 1
    assert value("rtq_attempts_total", {"queue": "mail", "outcome": "held"}) == 2


@pytest.mark.slow
def test_series_stay_bounded_and_totals_stay_whole(real_rig):
    rig, registry = real_rig, registry_of(real_rig)

    def series_after(names):
        for n in names:
            rig.join(f"worker{n}")
            rig.run(work.leave(f"worker{n}"))
            rig.add(queue=f'queue"{n}\\')
            rig.app.breaker(f"host:{n}").open("1h")
        return [sample for family in registry.collect() for sample in family.samples]

    few, many = series_after(range(100)), series_after(range(100, 1000))
    assert len(few) == len(many)
    for name in (
        "rtq_tasks",
        "rtq_tasks_enqueued_total",
        "rtq_breakers",
        "rtq_breaker_openings_total",
    ):
        assert sum(sample.value for sample in many if sample.name == name) == 1000
    check = subprocess.run(
        [program("promtool"), "check", "metrics"], input=generate_latest(registry)
    )
    assert check.returncode == 0


def test_the_exporter_and_the_scripts_agree_on_buckets_and_labels():
    lua = (scripts.LUA / "storage/counters.lua").read_text()
    assert f"{{ {', '.join(map(str, collector.BUCKETS_MS))} }}" in lua
    assert f"MAX_LABELS = {collector.MAX_LABELS}\n" in lua
    assert f'"{collector.OTHER}"' in lua


def test_health_follows_redis_and_the_endpoint_outlives_it(fleet, server):
    port = free_port()
    monitor = fleet.start("monitor", "--metrics", f"127.0.0.1:{port}")
    monitor.says("monitoring")
    assert get(port, "/healthz") == "ok\n"
    taken = fleet.worker("--metrics", f"127.0.0.1:{port}", wait=False)
    assert (taken.wait(30), "cannot listen" in taken.log) == (2, True)
    server.kill()
    assert "rtq_redis_up 0.0" in get(port, "/metrics")
    assert get(port, "/livez") == get(port, "/readyz") == "ok\n"
    with pytest.raises(urllib.error.HTTPError, match="503"):
        get(port, "/healthz")
    assert monitor.stop() == 0


def test_the_rules_pass_promtool_and_name_a_command(run_cli):
    promtool = program("promtool")
    subprocess.run([promtool, "check", "config", GRAFANA / "prometheus/prometheus.yml"], check=True)
    subprocess.run(
        [promtool, "test", "rules", ROOT / "tests/monitoring/alerts_test.yml"], check=True
    )
    for rule in (rule for rule in RULES if "alert" in rule):
        rtq_, *words = rule["annotations"]["next"].split()
        assert rtq_ == "rtq"
        run_cli(*words, "--help")


@pytest.mark.slow
def test_every_panel_and_alert_finds_data_in_a_real_prometheus(fleet, prometheus, server, servers):
    of_monitor, of_worker, of_stray, of_refused, of_crowded = (free_port() for _ in range(5))
    query = prometheus(
        {"rtq": [of_monitor, of_worker], "rtq-stray": [of_stray], "rtq-dead": [free_port()]}
        | {"rtq-refused": [of_refused], "rtq-crowded": [of_crowded]}
    )
    refusing = servers("min-replicas-to-write 1")
    server.client.config_set("maxmemory", "1gb")
    crowded = servers()
    crowded.client.hset("rtq:{default}:meta", mapping={"format": 2, "failed_bytes": 2**31})
    crowded.client.setrange("ballast", 40_000_000, "x")
    crowded.client.config_set("maxmemory", int(crowded.client.info()["used_memory"] / 0.9))
    fleet.start("monitor", "--metrics", f"127.0.0.1:{of_crowded}", "--url", crowded.url)
    fleet.start("monitor", "--metrics", f"127.0.0.1:{of_refused}", "--url", refusing.url)
    fleet.start("monitor", "--metrics", f"127.0.0.1:{of_monitor}")
    fleet.start("monitor", "--metrics", f":{of_stray}", "--url", f"redis://127.0.0.1:{free_port()}")
    failing = Rig(fleet.app._client.link, lease=10_000)
    failing.app._registry.name = "failing"
    # Declared with its queue, it has counters at 0, from which Prometheus can see an increase.
    broken = failing.app.task(name="broken", queue="failing", max_failures=1)(lambda: None)
    rig = Rig(fleet.app._client.link)
    scenes.hold(rig)
    rig.app.schedule("of-an-app-with-no-worker", rig.job.prepare(), every="1m")
    rig.declare_schedules()
    rig.run(work.leave("w"))
    failing.join("bad", queues=["failing"])
    bad = BuiltWorker(failing, "bad", hold_after=6)
    fleet.tasks(7, "echo", queue="nobody")
    fleet.task("echo", approval=True)
    fleet.app._client.link.run(clock.advance("rtq:{default}:", 1_000_000))
    victim, orphan = fleet.worker("--heartbeat-ttl", 2), fleet.task("hold", max_failures=1)
    fleet.started(orphan)
    fleet.worker("--metrics", f"127.0.0.1:{of_worker}")
    until(lambda: len(query('rtq_breakers{resource="llm", state="open"}') or ()) == 2, 60, 0.3)

    victim.kill()
    failing.app.enqueue_many([broken.prepare() for _ in range(6)])
    assert bad.fail_all() == 6
    fleet.app.breaker("llm").open("1h")
    for task in (fleet.task("bad", "raise"), fleet.task("spend", 1), orphan):
        finished(task)
    queries = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
    assert len(queries) > 15
    for expr in queries + [rule["expr"] for rule in RULES]:
        print(expr)
        series = until(lambda: query(expr), 30, 0.3)  # noqa: B023
        assert not any(labels.keys() & {"pod", "instance"} for labels, _ in series)
        assert "without" not in expr  # Which would keep any label that Prometheus adds.
    ready = next(panel for panel in PANELS if panel["title"] == "Ready")
    until(lambda: query(ready["targets"][0]["expr"]) == [({}, "7")])  # Each target reports 7.


def test_the_dashboard_is_laid_out_by_questions_and_no_panels_overlap():
    assert all(re.fullmatch(r".+\?", panel["title"]) for panel in PANELS if panel["type"] == "row")
    cells = [
        (at["x"] + x, at["y"] + y)
        for at in (panel["gridPos"] for panel in PANELS)
        for x in range(at["w"])
        for y in range(at["h"])
    ]
    assert len(cells) == len(set(cells))
    assert len({panel["id"] for panel in PANELS}) == len(PANELS)


def test_stat_panels_ask_for_the_present():
    """A range query would go on showing the last value of a monitor that has stopped."""
    targets = [each for panel in PANELS if panel["type"] == "stat" for each in panel["targets"]]
    assert len(targets) >= 10
    assert all(each["instant"] and not each["range"] for each in targets)


def test_suspensions_are_shown_and_never_counted_as_failures():
    queries = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
    recorded = [rule["expr"] for rule in RULES if "record" in rule]  # These keep outcomes apart.
    assert any("rtq_tasks_suspended" in expr for expr in queries)
    for expr in queries + [rule["expr"] for rule in RULES]:
        if re.search("attempts_total|attempts:increase", expr) and expr not in recorded:
            operator, pattern = re.search(r'outcome(=~?|![=~])"(.*?)"', expr).groups()
            for pause in ("suspended", "held"):
                assert bool(re.fullmatch(pattern, pause)) == operator.startswith("!"), expr
