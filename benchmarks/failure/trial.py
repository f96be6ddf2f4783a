"""One run of a case under one policy, on a fresh server."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.scale.site import Site, site, wait_until
from rtq._store import fleet

_APP = "benchmarks.failure.app:app"


class Row(NamedTuple):
    case: str
    plain: str
    measured: str
    target: str
    is_met: bool


class Trial:
    def __init__(self, site: Site, folder: Path) -> None:
        self.site = site
        self.app = site.app
        self._folder = folder

    def set_down(self, is_down: bool) -> None:
        flag = self._folder / "down"
        flag.touch() if is_down else flag.unlink()

    def times(self, result: str) -> list[float]:
        """When calls of the upstream "began", were "served", or were "wasted" on an error."""
        lines = map(str.split, (self._folder / "calls").read_text().splitlines())
        return sorted(float(at) for each, at in lines if each == result)

    def dead(self) -> int:
        return self.app.counts()["failed"]

    def is_over(self) -> bool:
        counts = self.app.counts()
        return sum(counts.values()) == counts["completed"] + counts["failed"] + counts["cancelled"]

    def finish(self) -> None:
        wait_until(self.is_over, "every task to end")


@contextlib.contextmanager
def trial(
    policy: str, *, scale: float, slots: int, workers: int = 2, app: str = _APP, **more: str
) -> Iterator[Trial]:
    """`slots` are shared among the workers, which are ready when the block begins. Each of
    `more` becomes a variable `$FAILURE_NAME` for the app."""
    with site() as place, tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        settings = {"POLICY": policy, "SCALE": str(scale), "FOLDER": folder} | more
        place.environment |= {f"FAILURE_{name}": value for name, value in settings.items()}
        for _ in range(workers):
            flags = "--concurrency", slots // workers, "--grace", 0, "--log-level", "error"
            stack.enter_context(place.running("worker", app, *flags, stderr=subprocess.DEVNULL))
        link = place.app._client.link
        wait_until(lambda: len(link.run(fleet.workers())) == workers, "the workers")
        yield Trial(place, Path(folder))
