"""The processes of the story: a private Redis, the console, and workers."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import Self

from mcp import StdioServerParameters

HERE = Path(__file__).parent


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Cluster:
    def __init__(self, folder: Path, settings: dict[str, str]) -> None:
        self.url = f"redis://{free_address()}"
        self.log = folder / "log"
        self.running: list[subprocess.Popen[str]] = []
        self._folder = folder
        inherited = {name: value for name, value in os.environ.items() if name[:4] != "RTQ_"}
        self._environment = inherited | settings | {"RTQ_URL": self.url}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for process in reversed(self.running):
            process.terminate()
            process.communicate()

    def start_redis(self) -> None:
        self._first_line(self._start("dev", "--url", self.url, "--dir", str(self._folder / "data")))

    def start_console(self) -> str:
        """Returns its link."""
        return self._first_line(self._start("web", "--listen", free_address()))

    def start_worker(self) -> subprocess.Popen[str]:
        return self._start("worker", "research:app", "--heartbeat-ttl", "3s")

    def kill(self, process: subprocess.Popen[str]) -> None:
        self.running.remove(process)
        process.kill()
        process.wait()

    def mcp_server(self) -> StdioServerParameters:
        """What an assistant's settings would say."""
        arguments = ["-m", "rtq", "mcp", "--max-budget", "2"]
        return StdioServerParameters(
            command=sys.executable, args=arguments, env={"RTQ_URL": self.url}
        )

    def output_of(self, *words: str) -> str:
        argv = [sys.executable, "-m", "rtq", *words]
        return subprocess.check_output(argv, env=self._environment, text=True)

    def is_up(self) -> bool:
        return all(process.poll() is None for process in self.running)

    def check(self) -> None:
        if not self.is_up():
            raise RuntimeError(f"A process has stopped:\n{self.log.read_text()}")

    def _start(self, *words: str) -> subprocess.Popen[str]:
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "rtq", *words],
                cwd=HERE,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log if words[0] == "worker" else subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.running.append(process)
        return process

    def _first_line(self, process: subprocess.Popen[str]) -> str:
        if not (line := process.stdout and process.stdout.readline().strip()):
            process.wait()
            self.check()
        return str(line)
