"""`rtq web`, `rtq dev --web` and `rtq demo --web`."""

import re
import signal
import socket
import sys

import httpx
import pytest

from tests.support.processes import children_of, is_running
from tests.support.servers import free_port
from tests.support.waiting import until

NAMED = """
import rtq

app = rtq.App(namespace="shop")
print("the app prints as it loads")

@app.task
def ship(): ...
"""


def client_of(process):
    """It has followed the link that the process printed."""
    process.says("?token=")
    link = re.search(r"http://127\.0\.0\.1:\d+/\?token=\S+", process.log)[0]
    client = httpx.Client(base_url=link.partition("?")[0], follow_redirects=True, trust_env=False)
    assert client.get(link, timeout=30).status_code == 200
    return client


@pytest.mark.slow
def test_web_prints_a_random_token_once_and_stops_cleanly(fleet):
    flags = ["--listen", "127.0.0.1:0", "--allow-host", "ops.test", "--read-only"]
    first, second = fleet.start("web", *flags), fleet.start("web", *flags)
    client = client_of(first)
    origin = {"Origin": str(client.base_url).rstrip("/")}
    assert client.post("/queue/pause", data={"queue": "q"}, headers=origin).status_code == 403
    assert client.get("/", headers={"Host": "ops.test"}).status_code == 401
    assert client.get("/", headers={"Host": "other.test"}).status_code == 400
    client_of(second)
    second.send_signal(signal.SIGINT)
    assert (first.stop(), second.wait(30)) == (0, 0)
    (one,), (other,) = first.log.splitlines(), second.log.splitlines()
    assert one.partition("token=")[2] != other.partition("token=")[2]


@pytest.mark.parametrize("path", ["https://ops.test/rtq", "/a//b", "/..", "/a b", "/a?b"])
def test_web_refuses_a_root_path_that_is_no_plain_path(run_cli, path):
    assert "--root-path must be a path" in run_cli("web", "--root-path", path, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "/tasks"])
def test_a_root_path_may_be_named_like_a_page(fleet, prefix):
    web = fleet.start("web", "--listen", "127.0.0.1:0", "--root-path", "tasks/")
    web.says("/tasks/?token=")
    origin, _, query = web.log.strip().partition("/tasks/")
    with httpx.Client(base_url=origin, follow_redirects=True, trust_env=False) as client:
        page = client.get(f"{prefix}/tasks{query}", timeout=30)
    assert (page.url.path, "<h1>Tasks</h1>" in page.text) == ("/tasks/tasks", True)


def test_web_says_when_its_port_is_taken(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        said = cli("web", "--listen", address, status=2).stderr
    assert f"cannot listen on {address}: Address already in use" in said


@pytest.mark.parametrize("command", [["web"], ["dev", "--web"], ["demo", "--web"]])
def test_a_missing_extra_names_its_install_command(run_cli, monkeypatch, command):
    for name in [name for name in sys.modules if name.startswith("rtq.web")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert "rtq[web]: pip install 'jinja2<" in run_cli(*command, status=2).stderr


@pytest.mark.slow
def test_dev_serves_the_console_of_the_apps_own_namespace(fleets):
    fleet = fleets(f"redis://127.0.0.1:{free_port()}/0")
    (fleet.folder / "tasks.py").write_text(NAMED)
    process = fleet.start("dev", "tasks:app", "--web", "--url", fleet.url, cwd=fleet.folder)
    client = client_of(process)
    until(lambda: "ship" in client.get("/workers").text, every=0.2)
    assert process.stop() == 0


@pytest.mark.slow
def test_the_demo_keeps_a_fleet_busy_until_it_is_interrupted(fleets):
    process = fleets("redis://unused").start("demo", "--web")
    client = client_of(process)
    wanted = ("has no total", "No worker can run", "<code>deploy</code> run?")
    until(lambda: all(words in client.get("/").text for words in wanted), timeout=60, every=0.5)
    children = children_of(process.pid)
    process.send_signal(signal.SIGINT)
    assert process.wait(40) == 0
    until(lambda: not any(map(is_running, children)))
