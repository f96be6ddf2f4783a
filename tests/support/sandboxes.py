"""Sandboxes whose handlers run inline, on a real Redis."""

import itertools
from contextlib import closing, contextmanager

import rtq.testing
from rtq._connections import address
from rtq._connections.link import Link
from tests.support import audit

_namespaces = (f"sandbox{n}" for n in itertools.count())


@contextmanager
def audited_sandbox(app, server):
    """It has a namespace of its own, which must be consistent at the end."""
    sandbox = rtq.testing.Sandbox(app)
    with closing(Link(address.parse(server.url), next(_namespaces))) as sandbox._link:
        with sandbox:
            yield sandbox
        audit.assert_consistent(sandbox._link)
