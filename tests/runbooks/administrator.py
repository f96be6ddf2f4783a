"""Following the part of a runbook that is typed into redis-cli."""

import subprocess

from tests.support.processes import ROOT
from tests.support.servers import program
from tests.support.waiting import until


class Administrator:
    """Types only commands, and waits only for answers, that the page has."""

    def __init__(self, page):
        self._page = (ROOT / "docs/guides" / page).read_text()

    def type(self, server, command, *awaited, real=str):
        """`real` puts real addresses in place of the page's examples."""
        assert all(f"`{each}`" in self._page for each in (command, *awaited))
        argv = [program("redis-cli"), "-e", "-p", str(server.port), *real(command).split()]

        def is_done():
            answer = subprocess.check_output(argv, text=True)
            return all(real(each) in answer for each in awaited)

        until(is_done, every=0.1)
