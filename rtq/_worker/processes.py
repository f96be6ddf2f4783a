"""Starting child processes, ending their sessions, and leaving no survivor or zombie."""

from __future__ import annotations

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from rtq._worker import guardian

_PR_SET_CHILD_SUBREAPER = 36


def start_guardian(scratch: str | None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", guardian.__file__, scratch or ""],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


class Processes:
    """Owns every child of this process. When it ends, folders that begin with `scratch` go too."""

    def __init__(self, scratch: str | None) -> None:
        self.scratch = scratch
        self._children: dict[int, tuple[subprocess.Popen[bytes], Callable[[int], object]]] = {}
        self._leaders: set[int] = set()
        if sys.platform == "linux":
            # Adopt orphaned grandchildren, since a container's init may not collect them.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._collect)
        self._start_guardian()

    def _start_guardian(self, _status: int = 0) -> None:
        self._guardian = start_guardian(self.scratch)
        self._children[self._guardian.pid] = self._guardian, self._start_guardian
        for leader in list(self._leaders):
            self._track(leader, True)

    def _track(self, leader: int, running: bool) -> None:
        (self._leaders.add if running else self._leaders.discard)(leader)
        assert self._guardian.stdin
        with suppress(BrokenPipeError):  # The guardian has died. The next one gets the whole list.
            self._guardian.stdin.write(b"%+d\n" % (leader if running else -leader))

    def spawn(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        fds: Sequence[int],
        on_exit: Callable[[int], object],
    ) -> int:
        child = subprocess.Popen(
            argv,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            pass_fds=fds,
            start_new_session=True,
        )
        self._children[child.pid] = child, on_exit
        self._track(child.pid, True)
        return child.pid

    async def end(self, leaders: Collection[int]) -> None:
        """Kill the sessions that these children lead, and wait until they are empty."""
        deadline = asyncio.get_running_loop().time() + guardian.EXIT_WAIT_SECONDS
        while True:
            is_early = asyncio.get_running_loop().time() < deadline
            if not (guardian.kill_sessions(leaders, spare_cleaners=is_early) and is_early):
                break
            await asyncio.sleep(0.01)
        for leader in leaders:
            self._track(leader, False)

    async def close(self) -> None:
        await self.end(set(self._leaders))
        asyncio.get_running_loop().remove_signal_handler(signal.SIGCHLD)
        assert self._guardian.stdin
        self._guardian.stdin.close()
        self._guardian.wait()

    def _collect(self) -> None:
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if known := self._children.pop(found[0], None):
                    child, on_exit = known
                    child.returncode = os.waitstatus_to_exitcode(found[1])
                    on_exit(child.returncode)
