"""The other processes in a runner's session. One that starts its own session is meant to last."""

from __future__ import annotations

import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# These serve multiprocessing and joblib for as long as the runner lives.
_HELPER = re.compile(r"(resource_tracker|forkserver) import main")

# `ps` gives ages in whole seconds, so a program that began just before an attempt would pass for
# the attempt's own. These are the pids of those that are known to be older.
_earlier: set[int] = set()


class _Process(NamedTuple):
    pid: int
    parent: int
    state: str
    age: float
    """In seconds. The system rounds it, so this is the least that it can be."""
    command: str


def _is_member(pid: int) -> bool:
    with suppress(OSError):
        return pid != os.getpid() and os.getsid(pid) == os.getsid(0)
    return False


def _from_proc() -> Iterator[_Process]:
    for pid in filter(_is_member, map(int, filter(str.isdigit, os.listdir("/proc")))):
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            command = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
            born = (int(fields[19]) + 1) / os.sysconf("SC_CLK_TCK")
            age = time.clock_gettime(time.CLOCK_BOOTTIME) - born
            yield _Process(pid, int(fields[1]), fields[0].decode(), age, command)


def _from_ps() -> Iterator[_Process]:
    argv = ["ps", "-axww", "-o", "pid=,ppid=,state=,etime=,command="]
    for line in subprocess.check_output(argv, text=True, errors="replace").splitlines():
        pid, parent, state, elapsed, *command = line.split()
        if _is_member(int(pid)):
            parts = zip(reversed(re.split("[-:]", elapsed)), (1, 60, 3600, 86_400), strict=False)
            age = sum(int(number) * seconds for number, seconds in parts) - 1
            yield _Process(int(pid), int(parent), state[0], age, " ".join(command))


def _has_proc() -> bool:
    return os.path.isdir("/proc/self")


def _running() -> list[_Process]:
    found = _from_proc() if _has_proc() else _from_ps()
    return [each for each in found if each.state != "Z"]


def any_running(pids: Collection[int]) -> bool:
    return any(each.pid in pids for each in _running())


def kill_tree(root: int) -> set[int]:
    """Kill a process and its descendants, and return their pids."""
    found: set[int] = set()
    more = {root} if _is_member(root) else set()
    while more:
        _signal(more, signal.SIGSTOP)  # So that none starts another behind the search.
        found |= more
        more = {each.pid for each in _running() if each.parent in found} - found
    _signal(found, signal.SIGKILL)
    return found


def _signal(pids: Collection[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    except AttributeError:  # macOS has waitid only from Python 3.13.
        pass
    return True


def _may_have_any() -> bool:
    """The search is dear, and most runners have never had a child."""
    return _has_children() or bool(resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt)


def note_earlier() -> None:
    """Call this between attempts, if a program that is meant to last may have been started."""
    if not _has_proc() and _may_have_any():
        _earlier.clear()
        _earlier.update(each.pid for each in _running())


def started_since(moment: float) -> set[int]:
    """Those still running that the runner started, or that lost their parents, since then."""
    if not _may_have_any():
        return set()
    running = {each.pid: each for each in _running()}
    _earlier.intersection_update(running)  # The pid of one that has ended may be used again.
    seconds = time.monotonic() - moment
    return {
        pid
        for pid, each in running.items()
        if each.age <= seconds and each.parent not in running and not _HELPER.search(each.command)
    } - _earlier
