import pytest

from tests.support import audit


@pytest.fixture
def rig(real_rig):
    yield real_rig
    audit.assert_consistent(real_rig.link)
    audit.assert_no_leak(real_rig.link)
    real_rig.link.close()
