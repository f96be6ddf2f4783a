"""Ends a worker's children when the worker dies, even by SIGKILL.

Each child leads a session, which holds all that it starts. The guardian reads "+PID" and "-PID"
lines until its input closes. It runs as a bare script in a session of its own, because a runner
whose handler holds the GIL could not do this for itself.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Collection

_CLEANER = b"resource_tracker import main"

EXIT_WAIT_SECONDS = 2.0
"""A process in an uninterruptible wait can outlast SIGKILL. It will run no more of its own code."""


def _pids() -> list[int]:
    if os.path.isdir("/proc/self"):
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import subprocess

    return [int(pid) for pid in subprocess.check_output(["ps", "-axo", "pid="]).split()]


def _is_cleaner(pid: int) -> bool:
    """Is it the process that removes multiprocessing's or joblib's semaphores and shared memory?
    It does so, and exits, once the others are dead."""
    with contextlib.suppress(OSError):
        if os.path.isdir("/proc/self"):
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                return _CLEANER in file.read()
        import subprocess

        argv = ["ps", "-ww", "-o", "command=", "-p", str(pid)]
        return _CLEANER in subprocess.run(argv, capture_output=True).stdout
    return False


def kill_sessions(leaders: Collection[int], *, spare_cleaners: bool) -> bool:
    """Returns whether any of the sessions still had a member, which may have started another."""
    groups = {}
    for pid in _pids() if leaders else ():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) in leaders:
                groups[pid] = os.getpgid(pid)
    spared = {pid: group for pid, group in groups.items() if spare_cleaners and _is_cleaner(pid)}
    for pid in groups.keys() - spared.keys():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid if groups[pid] in spared.values() else -groups[pid], signal.SIGKILL)
    return bool(groups)


def remove_scratch(prefix: str) -> None:
    import glob
    import shutil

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
