"""What completed attempts have left running, and Python itself would wait for at an exit.

The worker does not send a runner away while it has any, or an email, say, would go unsent.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from rtq._runner.pipe import Pipe
from rtq._runner.side_work import Piece, SideWork, untracked

_POLL_SECONDS = 0.2


class Leftovers:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._pieces: list[Piece] = []
        self._lock = threading.Lock()

    def take_from(self, work: SideWork) -> None:
        if not (pieces := [each for each in work.unfinished(completed=False) if each.delays_exit]):
            return
        with self._lock, untracked():
            if not self._pieces:
                self._pipe.send(("leftovers", True))
                threading.Thread(target=self._watch, daemon=True).start()
            self._pieces += pieces

    def _watch(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                self._pieces = [each for each in self._pieces if each.is_working()]
                if not self._pieces:
                    with suppress(OSError):  # The worker has gone.
                        self._pipe.send(("leftovers", False))
                    return
