"""Ends a worker's children when the worker dies, even by SIGKILL.

Each child leads a session, which holds all that it starts. The guardian reads "+PID" and "-PID"
lines until its input closes. It runs as a bare script in a session of its own, because a runner
whose handler holds the GIL could not do this for itself.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Collection


def _pids() -> list[int]:
    if os.path.isdir("/proc/self"):
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import subprocess

    return [int(pid) for pid in subprocess.check_output(["ps", "-axo", "pid="]).split()]


def kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def kill_sessions(leaders: Collection[int]) -> bool:
    """Returns whether any of the sessions still had a member."""
    for leader in leaders:  # First, so that none starts another group behind the search.
        kill_group(leader)
    found = False
    for pid in _pids() if leaders else ():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) in leaders:
                os.killpg(os.getpgid(pid), signal.SIGKILL)
                found = True
    return found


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
    if kill_sessions(leaders):
        kill_sessions(leaders)  # For a child that was born during the first search.
    if scratch := sys.argv[1]:
        remove_scratch(scratch)


if __name__ == "__main__":
    main()
