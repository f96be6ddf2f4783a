"""Every front end shows Redis's memory, and warns before it runs out."""

import json

import pytest
from prometheus_client import CollectorRegistry

import rtq
import rtq.web
from rtq._core.units import format_size
from rtq._models.fleet import Memory
from rtq._operator.fleet import memory, status
from tests.web.visitor import Visitor


class Views:
    def __init__(self, run_cli, url):
        app, registry = rtq.App(url), CollectorRegistry()
        registry.register(app.collector())
        self.metric = registry.get_sample_value
        self.status = " ".join(run_cli("status", "--url", url).stdout.split())
        self.json = json.loads(run_cli("status", "--json", "--url", url).stdout)["memory"]
        findings = json.loads(run_cli("doctor", "--json", "--url", url, status=None).stdout)
        self.doctor = {each["check"]: each["level"] for each in findings}
        self.page = Visitor(rtq.web.create(app, authenticate=lambda request: "ada")).open("/")
        # MCP's status lists these.
        self.concerns = [
            each.kind for each in status.concerns(app._client.link.run(status.snapshot()))
        ]


def fill_to(server, share):
    server.client.setrange("ballast", 40_000_000, "x")
    most = int(server.client.info("memory")["used_memory"] / share)
    server.client.config_set("maxmemory", most)
    return most


@pytest.mark.parametrize("share", [0.7, 0.85, 1.2])
def test_each_warns_from_four_fifths_of_maxmemory(real_rig, server, run_cli, share):
    real_rig.add()
    most = fill_to(server, share)
    views, is_high = Views(run_cli, server.url), share > 0.8
    for shown in (views.status, views.page.text):
        assert f"of {format_size(most)}" in shown
        assert ("it will refuse new tasks" in shown) == is_high
    assert ("Nothing needs you" in views.page.text) != is_high
    assert ("rtq doctor" in views.status) == ("memory" in views.concerns) == is_high
    assert views.doctor["memory"] == ("warning" if is_high else "ok")
    assert views.metric("rtq_redis_memory_max_bytes") == views.json["max_bytes"] == most
    assert views.metric("rtq_redis_memory_used_bytes") / most == pytest.approx(share, abs=0.05)


def test_the_threshold_is_exact():
    sizes = {"max_bytes": 1000, "finished_bytes": 0, "failed_bytes": 0, "retention_bytes": 0}
    below, at = Memory(used_bytes=799, **sizes), Memory(used_bytes=800, **sizes)
    assert (memory.is_high(below), memory.is_high(at)) == (False, True)
    assert not memory.has_too_many_failures(at)


def test_a_server_without_maxmemory_is_no_concern(real_rig, server, run_cli):
    views = Views(run_cli, server.url)
    assert "with no maxmemory. Finished work: 0 B of 1 GiB." in views.status
    assert (views.doctor["memory"], views.doctor["retention"], views.concerns) == ("ok", "ok", [])
    assert views.metric("rtq_redis_memory_max_bytes") is None


@pytest.mark.parametrize(
    "hiding", ['rename-command INFO ""', "user default on nopass ~* &* +@all -info"]
)
def test_a_hidden_info_leaves_the_rest(servers, run_cli, hiding):
    views = Views(run_cli, servers(hiding, "maxmemory 100mb").url)
    assert "the server hides INFO" in views.status
    assert "the server hides INFO" in views.page.text
    assert (views.doctor["memory"], views.doctor["retention"]) == ("unknown", "ok")
    assert views.json["used_bytes"] is views.metric("rtq_redis_memory_used_bytes") is None
    assert (views.metric("rtq_redis_up"), views.metric("rtq_finished_bytes")) == (1, 0)


def test_failed_runs_that_reach_the_cap_need_a_person(real_rig, server, run_cli):
    rig = real_rig
    rig.app.retention(size="1MiB")
    rig.join()
    rig.job.enqueue("x" * 300_000)
    rig.drain()
    for _ in range(2):
        rig.kill(rig.job.enqueue("x" * 600_000))
    rig.advance(120)
    rig.tidy()
    views = Views(run_cli, server.url)
    for shown in (views.status, views.page.text):
        assert "KiB of 1 MiB" in shown
        assert "Failed runs take 1." in shown
    assert (views.doctor["retention"], views.concerns) == ("warning", ["failed", "failed_size"])
    assert 300_000 < views.metric("rtq_finished_bytes") < 400_000
    assert views.metric("rtq_failed_bytes") > views.metric("rtq_retention_size_bytes") == 2**20


def test_sizes_read_as_options_take_them():
    sizes = [0, 1023, 1024, 1536, 100 * 2**20, 2**20 - 1, 2**30, 2**50]
    assert [*map(format_size, sizes)] == [
        *("0 B", "1023 B", "1 KiB", "1.5 KiB", "100 MiB", "1 MiB", "1 GiB", "1024 TiB")
    ]
