import json
import shlex

import pytest

import rtq.testing
from rtq._connections import address
from rtq._connections.link import Link


@pytest.fixture
def rig(real_rig):
    """The CLI needs a server to connect to."""
    return real_rig


@pytest.fixture
def play(app, server):
    """A sandbox on the server: `play.drain()` runs the handlers of `app`."""
    sandbox = rtq.testing.Sandbox(app)
    sandbox._link = Link(address.parse(server.url), "default")
    with sandbox:
        yield sandbox
    sandbox._link.close()


@pytest.fixture
def follow_advice(cli):
    """Run the command that `rtq why` suggests, and return it."""

    def follow(*subject):
        command = json.loads(cli("why", "--json", *subject).stdout)["next"]
        cli(*shlex.split(command)[1:])
        return command

    return follow
