import pytest


@pytest.fixture
def rig(real_rig):
    """The CLI needs a server to connect to."""
    return real_rig
