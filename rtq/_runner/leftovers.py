"""Before a runner leaves, it finishes the threads and pool calls that completed attempts left.

Otherwise an email that a handler sent from a thread, say, would be lost when its runner retires.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from rtq._runner import side_work
from rtq._runner.messages import Finished, HasLeftovers
from rtq._runner.pipe import Pipe


def finish(pipe: Pipe) -> None:
    """Waits in a thread, so that the runner still notices when the worker dismisses it."""
    if side_work.leftovers():
        pipe.send(HasLeftovers())
        threading.Thread(target=_wait, args=[pipe], daemon=True).start()
    else:
        pipe.send(Finished())


def _wait(pipe: Pipe) -> None:
    while items := side_work.leftovers():
        while any(each.is_running() for each in items):
            time.sleep(0.2)
    with suppress(OSError):  # The worker has gone.
        pipe.send(Finished())
