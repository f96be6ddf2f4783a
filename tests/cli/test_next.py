"""A suggested command works when it is pasted into a shell, and shows no password."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rtq._connections import address
from rtq._connections.link import Link
from rtq._wording import phrases, target
from tests.support.rig import Rig

COMMAND = "rtq .*--namespace.*"  # A sentence may also begin with "rtq".
ID = "-it's`$odd`"


def paste(command, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | variables | {"PATH": path}
    return subprocess.run(["sh", "-c", command], env=env, capture_output=True, text=True)


@pytest.fixture
def url(server):
    """A server with a password, where a task of the namespace prod has failed."""
    server.client.config_set("requirepass", "hunter2")
    url = f"redis://:hunter2@127.0.0.1:{server.port}/0"
    rig = Rig(Link(address.parse(url), "prod"))
    rig.kill(rig.add(id=ID))
    rig.link.close()
    return url


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status", "answer"),
    [
        (["why", "--", ID], 0, f"Retried task {ID}"),
        (["why", "--json", "--", ID], 0, f"Retried task {ID}"),
        (["status"], 0, ID),
        (["list"], 0, f"Task {ID}"),
        (["wait", "--", ID], 1, f"Task {ID}"),
        (["logs", "--", ID], 0, f"Task {ID}"),
    ],
    ids=str,
)
def test_it_reaches_the_same_queue(run_cli, url, words, status, answer):
    result = run_cli("--url", url, words[0], "--namespace", "prod", *words[1:], status=status)
    said = result.stdout + result.stderr
    command = json.loads(said)["next"] if "--json" in words else re.search(COMMAND, said)[0]
    assert "hunter2" not in said
    assert answer in paste(command.removesuffix("`"), REDIS_PASSWORD="hunter2").stdout


def test_a_url_that_came_from_a_variable_needs_no_more_set_up(run_cli, url, monkeypatch):
    monkeypatch.setenv("PROD_URL", url)
    said = run_cli("status", "--url", url, "--namespace", "prod").stdout
    command = said.partition("Next: ")[2].strip()
    assert command == 'rtq list --state failed --namespace prod --url "$PROD_URL"'
    assert ID in paste(command).stdout


def test_a_command_in_an_error_reaches_the_same_queue(run_cli, url):
    flags = ["--url", url, "--namespace", "prod"]
    said = run_cli("retry", *flags, "--from-step", "none", "--", ID, status=None).stderr
    assert "hunter2" not in said
    command = re.search("`(rtq show .*)` lists them", said)[1]
    assert f"Task {ID}" in paste(command, REDIS_PASSWORD="hunter2").stdout


def test_with_no_flags_it_has_none(cli):
    assert cli("workers", "--namespace", "a").stdout.endswith("MODULE:APP --namespace a\n")
    assert cli("workers").stdout.endswith("MODULE:APP\n")


@pytest.mark.parametrize(
    "url",
    [
        "redis://host:6380/1?socket_timeout=1&wait_replicas=1",
        "redis://{0}@host",
        "rediss://user:{0}@[::1]:6380",
        'redis://a$b`c`"d\\!:{0}@host',
        "unix:///run/my redis.sock?db=1&password={0}",
        "redis+sentinel://:{0}@a,b/main?sentinel_password={1}&db=2",
    ],
)
@pytest.mark.parametrize("passwords", [("hunter2", "hunter3"), ("hunter$!=2", "hunter'3")])
def test_the_shell_rebuilds_the_url(url, passwords):
    url = url.format(*passwords)
    with target.given("url", url):
        command = target.without_logins(phrases.command("status"))
    assert "hunter" not in command
    variables = dict(zip(["REDIS_PASSWORD", "SENTINEL_PASSWORD"], passwords, strict=True))
    assert paste(f"printf '%s\\n' {command}", **variables).stdout.splitlines()[-1] == url
