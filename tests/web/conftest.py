import pytest

import rtq.web
from tests.support import audit
from tests.web.visitor import Visitor


@pytest.fixture
def site(real_rig):
    """A rig whose namespace must be consistent after whatever the console did to it."""
    yield real_rig
    audit.assert_consistent(real_rig.link)


@pytest.fixture
def ada(site):
    return Visitor(rtq.web.create(site.app, authenticate=lambda request: "ada"))
