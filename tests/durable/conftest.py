import itertools

import pytest

import rtq.testing
from rtq._connections import address
from rtq._connections.link import Link
from tests.support import audit

_namespaces = (f"durable{n}" for n in itertools.count())


@pytest.fixture(params=["fakeredis", "redis"])
def sandbox(request, app):
    """Whatever a test leaves must be consistent, and must go without a trace."""
    sandbox = rtq.testing.Sandbox(app)
    if request.param == "redis":
        url = request.getfixturevalue("shared_server").url
        sandbox._link = Link(address.parse(url), next(_namespaces))
    with sandbox:
        yield sandbox
    audit.assert_consistent(sandbox._link)
    audit.assert_no_leak(sandbox._link)
    sandbox._link.close()


class Calls(list):
    """A function that notes its argument, and returns it."""

    def __call__(self, value=None):
        self.append(value)
        return value


@pytest.fixture
def calls():
    return Calls()
