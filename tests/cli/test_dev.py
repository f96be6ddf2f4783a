import resource
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest

from tests.support.processes import HANDLERS
from tests.support.servers import SERVER_NAMES, free_port, program
from tests.support.waiting import until


@pytest.fixture
def fleet(fleets):
    """No server: `rtq dev` is to start it."""
    return fleets(f"redis://127.0.0.1:{free_port()}/0")


def dev(fleet, *args, **options):
    process = fleet.start(
        "dev", *args, "--url", fleet.url, "--dir", fleet.folder / "data", **options
    )
    process.says(fleet.url)
    return process


def listens(fleet):
    with suppress(ConnectionError), socket.create_connection(fleet.app._client.address.hosts[0]):
        return True


@pytest.mark.slow
def test_tasks_survive_a_restart_and_the_server_never_outlives_the_command(fleet, run_cli):
    program(*SERVER_NAMES)
    first = dev(fleet)
    task = fleet.task("echo", "kept")
    assert "warning" not in run_cli("doctor", "--url", fleet.url).stdout
    assert (
        "another `rtq dev`"
        in run_cli(
            "dev",
            "--dir",
            fleet.folder / "data",
            "--url",
            f"redis://127.0.0.1:{free_port()}",
            status=2,
        ).stderr
    )
    first.kill()
    until(lambda: not listens(fleet))
    second = dev(fleet, HANDLERS)
    assert task.result(30) == "kept"
    second.send_signal(signal.SIGINT)
    assert (second.wait(30), listens(fleet)) == (0, None)


def test_with_no_server_installed_it_falls_back_on_fakeredis_and_says_so(fleet):
    process = dev(fleet, HANDLERS, env={"PATH": str(fleet.folder)})
    process.says("in memory only")
    assert fleet.app.get(fleet.task("fan_out", 3).result(60)).result(60) == [0, 1, 2]
    assert process.stop() == 0


def test_with_neither_it_says_what_to_install(fleet, run_cli, monkeypatch):
    monkeypatch.setenv("PATH", str(fleet.folder))
    monkeypatch.setitem(sys.modules, "fakeredis", None)
    assert "rtq[testing]: pip install 'fakeredis[lua]" in run_cli("demo", status=2).stderr


def test_it_listens_only_on_loopback(fleet, run_cli):
    result = run_cli(
        "dev", "--url", "redis://0.0.0.0:6379", "--dir", fleet.folder / "data", status=2
    )
    assert "private server" in result.stderr


def test_a_port_that_answers_is_taken_even_if_it_can_be_bound(fleet, run_cli, monkeypatch):
    # With SO_REUSEPORT, Linux allows the second bind as macOS does.
    monkeypatch.setattr(socket, "create_server", partial(socket.create_server, reuse_port=True))
    with socket.create_server(fleet.app._client.address.hosts[0]):
        result = run_cli("dev", "--url", fleet.url, "--dir", fleet.folder / "data", status=2)
    assert "is taken" in result.stderr


def test_it_says_what_another_shell_must_export(fleet):
    dev(fleet, "--namespace", "mine").says("Next: export RTQ_NAMESPACE=mine\n")


@pytest.mark.parametrize("command", ["worker --allow-commands", "demo"])
def test_with_no_writable_temporary_folder_it_names_tmpdir(command):
    process = subprocess.run(
        [sys.executable, "-m", "rtq", *command.split()],
        # Unlike a folder's permissions, this stops root from writing too.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr.count("\n")) == (2, 1), process.stderr
    assert "set TMPDIR" in process.stderr
