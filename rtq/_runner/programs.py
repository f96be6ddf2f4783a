"""The other processes in a runner's session. One that starts its own session is left alone."""

from __future__ import annotations

import os
import resource
from contextlib import suppress

import psutil

from rtq._runner.work_items import WorkItem

_known_pids: set[int] = set()


def _is_in_session(pid: int) -> bool:
    with suppress(OSError):
        return pid != os.getpid() and os.getsid(pid) == os.getsid(0)
    return False


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Program(WorkItem):
    """A process, with its descendants."""

    def __init__(self, process: psutil.Process) -> None:
        super().__init__(is_certain=False)
        self.parent_pid = process.ppid()
        self._processes = {process}
        self._is_killed = False

    def is_running(self) -> bool:
        return any(map(_is_alive, self._processes))

    def stop(self) -> bool:
        if self._is_killed:
            return False
        self._is_killed = True
        unsearched = list(self._processes)
        while unsearched:
            self._processes.add(process := unsearched.pop())
            with suppress(psutil.Error):
                process.suspend()  # Otherwise it could start a child that the search misses.
                unsearched += [each for each in process.children() if _is_in_session(each.pid)]
        for process in self._processes:
            with suppress(psutil.Error):
                process.kill()
        return True


def _has_had_children() -> bool:
    with suppress(ChildProcessError):
        if hasattr(os, "waitid"):  # macOS has it only from Python 3.13.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return bool(resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt)


def find_new() -> list[Program]:
    """The programs that have appeared since the last call, and are children or orphans."""
    global _known_pids
    if not _has_had_children():  # Skip the search in a runner that has started no program.
        return []
    members = set(filter(_is_in_session, psutil.pids()))
    new, _known_pids = members - _known_pids, members
    found = []
    for pid in new:
        with suppress(psutil.Error):
            found.append(Program(psutil.Process(pid)))
    return [each for each in found if each.parent_pid not in members and each.is_running()]
