import itertools

import pytest

from rtq._connections import address
from rtq._connections.link import Link
from tests.support import audit
from tests.support.apps import Apps
from tests.support.rig import Rig

_namespaces = (f"apps{n}" for n in itertools.count())


@pytest.fixture
def apps(shared_server):
    link = Link(address.parse(shared_server.url), next(_namespaces))
    yield Apps(Rig(link))
    audit.assert_consistent(link)
    audit.assert_no_leak(link)
    link.close()
