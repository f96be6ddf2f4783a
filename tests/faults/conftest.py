import pytest

from tests.support.impostor import Impostor


@pytest.fixture
def impostors():
    """Call it to put an impostor in front of a server."""
    made = []

    def make(server):
        made.append(Impostor(server))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def impostor(server, impostors):
    return impostors(server)
