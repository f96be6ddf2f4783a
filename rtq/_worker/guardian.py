"""Ends a worker's children when the worker dies, even by SIGKILL.

Each child leads a session, which holds all that it starts. The guardian reads "+PID" and "-PID"
lines until its input closes. It is a process of its own, because a runner whose handler holds the
GIL could not notice the worker's death. It runs as a script, which spares it the import of rtq.
"""

import contextlib
import glob
import os
import shutil
import signal
import sys
import time
from collections.abc import Collection

import psutil

_CLEANER = "resource_tracker import main"

EXIT_WAIT_SECONDS = 2.0
"""A process in an uninterruptible wait can outlast SIGKILL, but runs no more of its own code."""


def _is_cleaner(pid: int) -> bool:
    """Is it the process that removes multiprocessing's or joblib's semaphores and shared memory?
    It does so, and exits, once the others are dead."""
    with contextlib.suppress(psutil.Error):
        return _CLEANER in " ".join(psutil.Process(pid).cmdline())
    return False


def kill_sessions(leaders: Collection[int], *, spare_cleaners: bool) -> bool:
    """Returns whether any session had a member. If so, call again: it may have just forked."""
    groups = {}
    for pid in psutil.pids() if leaders else ():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) in leaders:
                groups[pid] = os.getpgid(pid)
    spared = {pid: group for pid, group in groups.items() if spare_cleaners and _is_cleaner(pid)}
    for pid in groups.keys() - spared.keys():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid if groups[pid] in spared.values() else -groups[pid], signal.SIGKILL)
    return bool(groups)


def remove_scratch(prefix: str) -> None:
    for folder in glob.glob(f"{glob.escape(prefix)}*"):
        shutil.rmtree(folder, ignore_errors=True)


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    leaders: set[int] = set()
    for line in sys.stdin:
        (leaders.add if line[0] == "+" else leaders.discard)(int(line[1:]))
    deadline = time.monotonic() + EXIT_WAIT_SECONDS
    while kill_sessions(leaders, spare_cleaners=True) and time.monotonic() < deadline:
        time.sleep(0.05)
    kill_sessions(leaders, spare_cleaners=False)
    if scratch := sys.argv[1]:
        remove_scratch(scratch)


if __name__ == "__main__":
    main()
