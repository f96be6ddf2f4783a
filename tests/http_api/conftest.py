import threading
from contextlib import ExitStack

import httpx
import pytest

import rtq.http
from rtq import _serving
from tests.http_api import app as handlers
from tests.support import audit
from tests.support.processes import Fleet

KEY = "0123456789abcdef0123456789abcdef"
WITH_KEY = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(autouse=True)
def _key(_own_environment, monkeypatch):
    monkeypatch.setenv("RTQ_API_KEY", KEY)


@pytest.fixture
def site(real_rig, server, monkeypatch):
    """A rig whose namespace must be consistent after whatever the API did to it."""
    monkeypatch.setenv("RTQ_URL", server.url)  # This process has other tests' apps too.
    real_rig.app.task(handlers.charge.__wrapped__, name="charge", timeout="1m", budget=5)
    real_rig.join()
    yield real_rig
    audit.assert_consistent(real_rig.link)


@pytest.fixture
def serve():
    """Call it to serve an ASGI app on loopback. It returns a client that has the key."""
    with ExitStack() as stack:

        def start(app):
            listener = stack.enter_context(_serving.listen("a test", "127.0.0.1", 0))
            url, server = _serving.local_url(listener), _serving.server(app, 1)
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            stack.callback(setattr, server, "should_exit", True)
            options = {"headers": WITH_KEY, "timeout": 30, "trust_env": False, "verify": False}
            return stack.enter_context(httpx.Client(base_url=url, **options))

        yield start


@pytest.fixture
def api(site, serve):
    return serve(rtq.http.create(site.app))


@pytest.fixture(scope="session")
def working(shared_server, tmp_path_factory):
    """One worker of the tests' app, for every test that needs real handlers."""
    fleet = Fleet(shared_server.url, tmp_path_factory.mktemp("http"), "http")
    try:
        fleet.worker(app="tests.http_api.app:app", env={"RTQ_API_KEY": KEY})
        yield fleet
    finally:
        fleet.close()


@pytest.fixture
def live(working, serve):
    return serve(rtq.http.create(working.app))
