"""The `rtq_sandbox` fixture. pytest loads this for every project, so it imports little."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from rtq import App
    from rtq.testing import Sandbox


@pytest.fixture
def rtq_sandbox() -> Iterator[Callable[..., Sandbox]]:
    """Call it with an app, to keep that app's tasks in memory for the rest of the test."""
    from rtq.testing import Sandbox

    with ExitStack() as stack:

        def enter(app: App, **options: bool) -> Sandbox:
            return stack.enter_context(Sandbox(app, **options))

        yield enter
