"""docker-compose.yml, as far as it can be checked with no Docker engine."""

import os
import re
import subprocess

import pytest
import yaml

from tests.support.processes import ROOT, Process
from tests.support.servers import free_port, program
from tests.support.waiting import until

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_compose_accepts_the_file():
    assert (
        subprocess.run([program("docker-compose"), "config", "--quiet"], cwd=ROOT).returncode == 0
    )


def test_every_mounted_and_copied_path_exists():
    mounts = [
        v.split(":")[0] for s in SERVICES.values() for v in s.get("volumes", ()) if v[0] == "."
    ]
    copies = [
        path for line in re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.M) for path in line.split()
    ]
    assert (len(mounts), len(copies)) == (3, 5)
    assert [path for path in mounts + copies if not (ROOT / path).exists()] == []
    assert {f"!{path}" for path in copies} <= set((ROOT / ".dockerignore").read_text().split())


def test_versions_are_pinned_ports_are_private_and_nothing_of_ours_runs_as_root():
    for service in SERVICES.values():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        assert service["healthcheck"]["test"]
    assert re.search(r"^USER [1-9]", DOCKERFILE, re.M)
    assert not SERVICES["worker"].keys() & {"ports", "container_name"}  # Either would stop --scale.


@pytest.mark.slow
def test_each_rtq_services_command_and_health_check_runs_with_a_dead_proxy_set(fleet):
    env = os.environ | fleet.env | {"RTQ_WEBHOOK": "", "RTQ_WEB_TOKEN": "", "RTQ_API_KEY": "k" * 32}
    env |= {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    for name, service in SERVICES.items():
        if "build" in service:
            here = f"127.0.0.1:{free_port()}"
            command, check = (
                [re.sub(r"[\d.]+:946[456]", here, word) for word in words]
                for words in (service["command"], service["healthcheck"]["test"][1:])
            )
            fleet.processes.append(
                Process(command, fleet.folder / f"{name}.log", env=env, cwd=ROOT)
            )
            until(lambda: subprocess.run(check, env=env).returncode == 0, every=0.5)  # noqa: B023
    until(lambda: fleet.app.counts()["completed"] or fleet.events("breaker_opened"))
    assert [process.poll() for process in fleet.processes] == [None] * 5
