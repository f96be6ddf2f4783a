"""The manifests in examples/kubernetes, as far as they can be checked with no cluster."""

import os
import re
from contextlib import suppress

import httpx
import kubernetes_validate
import pytest
import yaml

from rtq._calls.options import OPTIONS
from rtq._cli.run import worker
from rtq._core import units
from rtq._declarations.resources import DEFAULTS
from tests.monitoring.manifests import FOLDER, OBJECTS, PODS, SCALER, TRIGGERS, of_kind
from tests.support.processes import ROOT, Process
from tests.support.servers import free_port
from tests.support.waiting import until

# Kubernetes has no schema for these.
EXTENSIONS = {"Kustomization", "PodMonitor", "ScaledObject"}
GUIDE = (ROOT / "docs/guides/kubernetes.md").read_text()

SLOW_TO_START = """
import os, time
import rtq

app = rtq.App()
app.task(name="job")(lambda: None)

@app.lifespan
def connect():
    print("connecting", flush=True)
    while not os.path.exists("connected"):
        time.sleep(0.02)
    yield
"""


@pytest.fixture
def http():
    with httpx.Client(timeout=30, trust_env=False) as client:
        yield client


class Pod:
    """A Deployment's container as a process, with a loopback port in place of its own."""

    def __init__(self, name, secrets, fleet, http):
        (self.container,) = PODS[name]["containers"]
        (self.port,) = self.container["ports"]
        self._http, address = http, f"127.0.0.1:{free_port()}"
        self.url, listens_on = f"http://{address}", f"0.0.0.0:{self.port['containerPort']}"
        command = [word.replace(listens_on, address) for word in self.container["command"]]
        assert command != self.container["command"]
        env = {key: value for key, value in os.environ.items() if not key.startswith("RTQ_")}
        env |= {"PATH": fleet.env["PATH"]} | self._environment(secrets)
        log = fleet.folder / f"{name}-{len(fleet.processes)}.log"
        self.process = Process(command, log, env=env, cwd=ROOT)
        fleet.processes.append(self.process)

    def _environment(self, secrets):
        env = {}
        for source in (each["secretRef"] for each in self.container["envFrom"]):
            env |= {} if source.get("optional") else secrets[source["name"]]
        for each in self.container["env"]:
            source = each.get("valueFrom", {}).get("secretKeyRef")
            env[each["name"]] = secrets[source["name"]][source["key"]] if source else each["value"]
        return env

    def passes(self, kind):
        probe = self.container[f"{kind}Probe"]["httpGet"]
        assert probe["port"] == self.port["name"]
        assert self.process.poll() is None
        pod_address = (
            f"10.1.2.3:{self.port['containerPort']}"  # The kubelet sends this as the Host.
        )
        with suppress(httpx.ConnectError):
            return self._http.get(
                self.url + probe["path"], headers={"Host": pod_address}
            ).is_success


def secrets_of_the_guide(url):
    """Each value ends in a newline, as it does in a Secret that was made from a file."""
    made = re.findall(r"create secret generic (\S+) --from-literal=(\w+)=", GUIDE)
    return {name: {key: (url if key == "RTQ_URL" else "sesame" * 6) + "\n"} for name, key in made}


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_the_strict_schema(version):
    for each in OBJECTS:
        if each["kind"] not in EXTENSIONS:
            assert kubernetes_validate.validate(each, version, strict=True) == version


def workers_of_a_second_queue():
    """Made as the guide says."""
    text = (
        (FOLDER / "worker.yaml")
        .read_text()
        .replace("name: rtq-worker\n", "name: rtq-worker-mail\n")
    )
    return list(yaml.safe_load_all(re.sub(r"(queue(: |=))default", r"\1mail", text)))


def test_each_selector_finds_the_pods_of_its_own_deployment():
    objects = [*OBJECTS, *workers_of_a_second_queue()]
    labels = {
        each["metadata"]["name"]: each["spec"]["template"]["metadata"]["labels"]
        for each in objects
        if each["kind"] == "Deployment"
    }
    assert "rtq-worker-mail" in labels
    for each in objects:
        if selector := each.get("spec", {}).get("selector"):
            wanted = selector.get("matchLabels", selector)
            found = [pod for pod in labels if wanted.items() <= labels[pod].items()]
            assert found == [each["metadata"]["name"]]


@pytest.mark.parametrize("name", PODS)
def test_pods_are_unprivileged_and_new_ones_start_before_old_ones_stop(name):
    pod, (container,) = PODS[name], PODS[name]["containers"]
    assert f"\nUSER {pod['securityContext']['runAsUser']}\n" in (ROOT / "Dockerfile").read_text()
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert not pod["automountServiceAccountToken"]
    assert of_kind("Deployment")[name]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0


def test_the_pod_and_the_scaler_fit_the_workers_flags():
    pod = PODS["rtq-worker"]
    (container,) = pod["containers"]
    flags = worker.make_context("worker", container["command"][2:]).params
    assert flags["grace"] * 1000 >= units.duration_ms("timeout", OPTIONS["timeout"].default)
    assert pod["terminationGracePeriodSeconds"] >= flags["grace"] + 25  # To report, and to leave.
    limit = int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30
    assert limit > (flags["concurrency"] + 1) * flags["max_memory"]
    assert int(TRIGGERS["slots"]["threshold"]) == flags["concurrency"]
    queries = "".join(each["query"] for each in TRIGGERS.values())
    assert set(re.findall(r'queue="(\w+)"', queries)) == set(flags["queues"])
    assert SCALER["cooldownPeriod"] * 1000 > DEFAULTS["max_cooldown_ms"]
    assert "replicas" not in of_kind("Deployment")[SCALER["scaleTargetRef"]["name"]]


@pytest.mark.slow
def test_each_container_starts_outlasts_an_outage_and_stops(fleet, server, http):
    server.kill()
    secrets = secrets_of_the_guide(server.url)
    pods = {name: Pod(name, secrets, fleet, http) for name in PODS}
    for name in ("rtq-worker", "rtq-monitor"):
        until(lambda: pods[name].passes("startup"))  # noqa: B023
        assert pods[name].passes("readiness") is False

    server.start()
    for pod in pods.values():
        until(lambda: pod.passes("startup") and pod.passes("readiness"))  # noqa: B023
    assert fleet.task("publish", 1).result(30) is None

    server.kill()
    pods["rtq-worker"].process.says("waiting for Redis")
    assert all(pod.passes("liveness") and pod.passes("readiness") for pod in pods.values())

    server.start()
    assert [pod.process.stop() for pod in pods.values()] == [0] * 4
    assert not any("sesame" in pod.process.log for pod in pods.values())


@pytest.mark.slow
def test_one_sign_in_holds_for_every_replica_of_the_console(fleet, http):
    secrets, host = secrets_of_the_guide(fleet.url), {"Host": "localhost:9465"}
    first, second = (Pod("rtq-console", secrets, fleet, http) for _ in range(2))
    until(lambda: first.passes("readiness") and second.passes("readiness"))
    assert http.get(second.url, headers=host).status_code == 401
    http.get(first.url, params={"token": "sesame" * 6}, headers=host)
    assert http.get(second.url, headers=host).status_code == 200


@pytest.mark.slow
def test_a_worker_is_not_ready_until_its_lifespans_have_begun(fleet, http):
    (fleet.folder / "tasks.py").write_text(SLOW_TO_START)
    address = f"127.0.0.1:{free_port()}"
    process = fleet.worker("--metrics", address, app="tasks:app", cwd=fleet.folder, wait=False)

    def statuses():
        return [http.get(f"http://{address}/{path}").status_code for path in ("livez", "readyz")]

    process.says("connecting")
    assert statuses() == [200, 503]
    fleet.flag("connected")
    process.says(" is ready")
    assert statuses() == [200, 200]
