import json
from contextlib import suppress

import httpx
import pytest

from tests.support.processes import ROOT, Process
from tests.support.servers import free_port, program


@pytest.fixture
def prometheus(fleet):
    """Call it with each job's ports to start a real Prometheus. It returns a query function."""

    def target(port):
        return {"targets": [f"127.0.0.1:{port}"], "labels": {"pod": f"pod-{port}"}}

    def start(jobs):
        port, file = free_port(), fleet.folder / "prometheus.yml"
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "grafana/prometheus/alerts.yml")],
            "scrape_configs": [
                {"job_name": job, "static_configs": [target(each) for each in ports]}
                for job, ports in jobs.items()
            ],
        }
        file.write_text(json.dumps(config))
        argv = [
            program("prometheus"),
            f"--config.file={file}",
            f"--web.listen-address=127.0.0.1:{port}",
            f"--storage.tsdb.path={fleet.folder / 'tsdb'}",
        ]
        fleet.processes.append(Process(argv, fleet.folder / "prometheus.log"))

        def query(expr):
            """Each series of the answer, as its labels and its value. None until it answers."""
            expr = expr.replace("$job", "rtq").replace("$__rate_interval", "5m")
            with suppress(httpx.HTTPError):
                reply = client.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": expr})
                found = reply.raise_for_status().json()["data"]["result"]
                series = [(each["metric"], each["value"][1]) for each in found]
                return [(labels, value) for labels, value in series if value != "NaN"]

        return query

    with httpx.Client(timeout=20, trust_env=False) as client:
        yield start
