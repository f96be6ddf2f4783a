"""A private Redis under callgrind, and a count of the instructions that it runs."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import redis

from benchmarks.server import redis_server

# Two commands that rtq never sends mark where a counted stretch begins and ends.
_VALGRIND = [
    "valgrind",
    "--quiet",
    "--tool=callgrind",
    "--vgdb=no",
    "--zero-before=echoCommand",
    "--dump-before=lastsaveCommand",
    "--callgrind-out-file=dump",
]
_TOTAL = re.compile(r"^(?:summary|totals): (\d+)$", re.MULTILINE)


class Counter:
    """Adds up what the server does inside `with counter.counting():` blocks."""

    def __init__(self, url: str, folder: Path) -> None:
        self.url = f"{url}?socket_timeout=60"  # Under valgrind, loading the Lua takes seconds.
        self._folder = folder
        self._server = redis.Redis.from_url(url, protocol=2, socket_timeout=60)
        # Both would make the count depend on how fast the machine is.
        self._server.config_set("hz", 1)
        self._server.config_set("slowlog-log-slower-than", -1)
        self._dumps: list[str] = []
        for _ in range(3):
            with self.counting():
                pass
        self._cost_of_marks = min(map(_total, self._dumps))
        self._dumps.clear()

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        self._server.echo("")
        yield
        self._server.lastsave()
        dumps = list(self._folder.glob("dump.*"))
        if len(dumps) != 1:
            raise RuntimeError("callgrind wrote no count; redis-server may lack function names")
        self._dumps.append(dumps[0].read_text())
        dumps[0].unlink()

    @property
    def instructions(self) -> int:
        return sum(_total(dump) - self._cost_of_marks for dump in self._dumps)

    def save(self, path: Path) -> None:
        """Write the counted stretches as one profile, which `callgrind_annotate` can read."""
        header = _TOTAL.split(self._dumps[0])[0]
        bodies = "".join(_TOTAL.split(dump)[2] for dump in self._dumps)
        # A call under way at the first mark is counted zero times, and callgrind_annotate would
        # then charge the caller itself with the whole cost of the call.
        bodies = bodies.replace("\ncalls=0 ", "\ncalls=1 ")
        path.write_text(f"{header}summary: {sum(map(_total, self._dumps))}\n{bodies}")


def _total(dump: str) -> int:
    return int(_TOTAL.findall(dump)[0])


@contextlib.contextmanager
def counted_server() -> Iterator[Counter]:
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder), _VALGRIND) as url:
        yield Counter(url, Path(folder))
