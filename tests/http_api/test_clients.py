"""Clients that are made from the API's own OpenAPI document."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rtq.http._caller import Caller
from tests.http_api.conftest import KEY
from tests.support.servers import program

pytestmark = pytest.mark.slow

CLIENT = Path(__file__).with_name("client")
# Not every request that fits the schema makes sense, and the reader forgives slips such as "5".
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,ignored_auth"
)


def run(*argv, cwd):
    done = subprocess.run([*map(str, argv)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_typescript_client_checks_handlers_types_and_keeps_every_digit(live, tmp_path):
    node, modules = program("node"), CLIENT / "node_modules"
    if not modules.exists():
        run(program("npm"), "ci", "--no-audit", "--no-fund", cwd=CLIENT)
    (tmp_path / "node_modules").symlink_to(modules)
    for name in ("package.json", "use.ts"):
        shutil.copy(CLIENT / name, tmp_path)
    (tmp_path / "openapi.json").write_text(live.get("/openapi.json").text)
    run(node, modules / ".bin/openapi-typescript", "openapi.json", "-o", "rtq.d.ts", cwd=tmp_path)
    flags = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022"]
    run(node, modules / ".bin/tsc", *flags, "use.ts", cwd=tmp_path)
    assert json.loads(run(node, "use.js", live.base_url, KEY, cwd=tmp_path)) == [
        "completed",
        {"next_customer": "9007199254740994", "twice": "0.20000000000000000002"},
        "timeout",
    ]


def test_no_request_breaks_the_api_or_its_document(site, api, tmp_path, monkeypatch):
    site.add(id="done", sequence="done")
    site.complete(site.one(), {"a": [1]})
    site.add(id="open", approval=True)
    site.app.schedules.put("open", site.job.prepare(), every="1h")
    monkeypatch.setattr(Caller, "seconds_left", 0.05)  # Otherwise streams and waits stay open.
    document = api.get("/openapi.json").json()
    for operation in (it for methods in document["paths"].values() for it in methods.values()):
        for parameter in operation.get("parameters", ()):
            if parameter["in"] == "path":
                parameter["schema"]["examples"] = ["done", "open"]
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    printed = run(
        *(Path(sys.executable).with_name("schemathesis"), "run", "openapi.json"),
        *("--url", api.base_url, "--header", f"Authorization: Bearer {KEY}", "--checks", CHECKS),
        *("--phases", "examples,fuzzing", "--seed", 1, "--max-examples", 10),
        cwd=tmp_path,
    )
    assert "Tested: 21" in printed
