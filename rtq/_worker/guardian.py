"""Ends a worker's process groups when the worker dies, even by SIGKILL.

It reads "+PGID" and "-PGID" lines until its input closes. It runs as a bare script in a session of
its own, because a runner whose handler holds the GIL could not do this for itself.
"""

import contextlib
import os
import signal
import sys


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    if scratch := sys.argv[1]:
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
