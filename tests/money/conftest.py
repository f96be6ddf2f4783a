from datetime import UTC, datetime

import pytest

from rtq._core.units import from_ms
from rtq._store import clock, fleet
from tests.durable.conftest import calls, sandbox

__all__ = ["calls", "sandbox"]


@pytest.fixture
def go_to():
    """Move a link's clock forward to a time in UTC. Tests name years that are still far off."""

    def go(link, *moment):
        ahead = datetime(*moment, tzinfo=UTC) - from_ms(link.run(fleet.now_ms()))
        link.run(clock.advance(link.prefix, round(ahead.total_seconds() * 1000)))

    return go
