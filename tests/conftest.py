import gc
import itertools
import math
import os
import zlib
from collections import defaultdict

import pytest
from click.testing import CliRunner

import rtq
from rtq._cli import main
from rtq._connections import address
from rtq._connections.link import Link
from rtq._store.sandbox_link import MemoryLink
from tests.support import audit
from tests.support.processes import Fleet
from tests.support.proxy import Proxy
from tests.support.rig import Rig
from tests.support.servers import Server, free_port

_namespaces = (f"test{n}" for n in itertools.count())


def pytest_itemcollected(item):
    """`make test` runs a case on Redis alone, and `make test-all` on the other back ends too."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if {params.get("rig"), params.get("sandbox")} & {"fakeredis", "evalsha"}:
        item.add_marker(pytest.mark.slow)


def pytest_addoption(parser):
    parser.addoption(
        "--half", action="store_true", help="run every second case of each slow test, as CI does"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--half"):
        return
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow") and not item.get_closest_marker("whole"):
            cases[item.nodeid.partition("[")[0]].append(item)
    # The test's name picks the half, so that no back end is left out of every test.
    left_out = {
        item
        for name, each in cases.items()
        if len(each) > 1
        for item in each[zlib.crc32(name.encode()) % 2 :: 2]
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """Collecting imports large SDKs, whose objects each full garbage collection would visit."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    """No test may fall back on the default URL, where someone's real Redis may be."""
    for name in [name for name in os.environ if name.startswith("RTQ_")]:
        if name != "RTQ_TEST_SERVER":
            monkeypatch.delenv(name)
    monkeypatch.setenv("RTQ_URL", f"redis://127.0.0.1:{free_port()}")


@pytest.fixture
def servers(tmp_path):
    """Call it to start a server, with lines of configuration."""
    started = []

    def start(*lines, **options):
        started.append(Server(tmp_path, *lines, **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def server(servers):
    return servers()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture(params=["fakeredis", "redis", "evalsha"])
def rig(request):
    """Whatever a test leaves must be consistent, and must go without a trace."""
    if request.param == "fakeredis":
        link = MemoryLink("default")
    else:
        url = request.getfixturevalue("shared_server").url
        link = Link(address.parse(url), next(_namespaces))
    if request.param == "evalsha":
        link._scripts.scripts_until = math.inf
    yield Rig(link)
    audit.assert_consistent(link)
    audit.assert_no_leak(link)
    link.close()


@pytest.fixture
def real_rig(server):
    return Rig(Link(address.parse(server.url), "default"))


@pytest.fixture
def fleets(tmp_path):
    made = []

    def make(url, namespace="default"):
        made.append(Fleet(url, tmp_path, namespace))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def fleet(server, fleets):
    return fleets(server.url)


@pytest.fixture
def proxy(server):
    proxy = Proxy(server)
    yield proxy
    proxy.close()


@pytest.fixture
def run_cli():
    """Run `rtq` in this process, and check its exit status unless that is None."""

    def run(*args, status=0, **options):
        words = [str(arg) for arg in args]
        result = CliRunner().invoke(main, words, prog_name="rtq", catch_exceptions=False, **options)
        assert status in (None, result.exit_code), result.output
        return result

    return run


@pytest.fixture
def cli(run_cli, server, monkeypatch):
    monkeypatch.setenv("RTQ_URL", server.url)
    return run_cli


@pytest.fixture
def app():
    return rtq.App()


@pytest.fixture
def sandbox(app, rtq_sandbox):
    return rtq_sandbox(app)
