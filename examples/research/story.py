"""Run research.py through an outage, a killed worker and a question: `python story.py [QUESTION]`.

What it reports is read back from the queue and from the mock model.
"""

import asyncio
import os
import signal
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cluster import Cluster
from mcp import Client
from mock_model import NAME, TOPICS, MockModel

import rtq

T = TypeVar("T")

RUN = "report"
QUESTION = "How does rtq keep an agent's work safe?"
PATIENCE_SECONDS = 300


def say(text: str) -> None:
    """Models write some of this, so it must not steer the terminal."""
    shown = "".join(each if each.isprintable() or each == "\n" else "?" for each in text)
    print(textwrap.indent(shown, "  "), flush=True)


def chapter(title: str) -> None:
    print(f"\n{title}", flush=True)


class Story:
    def __init__(self, cluster: Cluster, mock: MockModel | None) -> None:
        self.cluster, self.mock = cluster, mock
        self.app = rtq.App(cluster.url, namespace="default")
        self.research = self.app.get(f"{RUN}/research")

    def tell(self, question: str, folder: Path) -> None:
        self.cluster.start_redis()
        self.worker = self.cluster.start_worker()
        address, _, token = self.cluster.start_console().partition("/?")
        link = f"{address}/run?id={RUN}&{token}"
        if self.mock:
            self.mock.down = True
            self.mock.may_finish.clear()

        chapter("1. An assistant hands over a plan, through MCP")
        asyncio.run(self.hand_over(question, folder))
        say(f"Watch it in the console: {link}")
        chapter("2. The editor starts subtasks, and waits for them without a worker")
        self.delegate()
        chapter("3. The model has an outage")
        self.outage()
        chapter("4. The worker is killed")
        self.kill()
        chapter("5. The editor asks a person")
        self.ask()
        chapter("6. It is one run, with its cost in dollars")
        self.sum_up(folder)
        if sys.stdin.isatty():
            input(f"\nThe console is at {link}\nPress Enter to stop it. ")

    async def hand_over(self, question: str, folder: Path) -> None:
        tasks = [
            {"name": "research", "handler": "research", "args": [question]},
            {"name": "publish", "handler": "publish", "args": [str(folder)], "after": ["research"]},
        ]
        async with Client(self.cluster.mcp_server()) as assistant:
            # A handler is listed once the worker has started.
            while self.cluster.is_up() and not await has_handler(assistant, "research"):
                await asyncio.sleep(0.2)
            plan = {"id": RUN, "budget": 1, "tasks": tasks}
            submitted = await assistant.call_tool("submit", {"plan": plan})
        self.cluster.check()
        if submitted.is_error:
            raise RuntimeError(submitted.content)
        say(f"research, then publish: {question}")

    def delegate(self) -> None:
        self.until(self.has_suspended)
        for subtask in self.subtasks():
            say(f"investigate {subtask.args[0]!r}")

    def outage(self) -> None:
        if not self.mock:
            return say("A real provider cannot be switched off, so this is left out.")
        breaker = self.app.breaker("llm")
        self.until(lambda: breaker.state == "open")
        say(f"The breaker opened after {len(self.mock.refused)} errors, and the subtasks wait.")
        self.mock.down = False
        self.until(lambda: breaker.state == "closed")
        failures = sum(subtask.failures for subtask in self.subtasks())
        return say(f"The model is back, and the breaker has closed. Failures charged: {failures}.")

    def kill(self) -> None:
        if mock := self.mock:
            self.until(lambda: len(mock.hung) >= len(TOPICS))
        else:
            self.until(lambda: self.stored_steps() or self.question())
        self.cluster.kill(self.worker)
        say(f"SIGKILL, in mid-research. The subtasks have stored {self.stored_steps()} steps.")
        if mock:
            mock.may_finish.set()
        self.cluster.start_worker()
        self.until(self.question)
        say("A new worker went on from those steps:")
        for subtask in self.subtasks():
            say(f"  {subtask.args[0]}: {', '.join(str(each.outcome) for each in subtask.attempts)}")

    def ask(self) -> None:
        while isinstance(asked := self.until(lambda: self.question() or self.is_over()), rtq.Wait):
            say(str(asked.text))
            if sys.stdin.isatty():
                note = input("  Press Enter to approve, or say what to change: ").strip()
            else:
                note = ""
                say("Nobody is at the terminal, so this script approves.")
            try:
                answer = self.research.reject if note else self.research.approve
                answer(note=note or None, question=asked.subject)
            except rtq.InvalidState:
                say("It has been answered in the console.")
            self.until(lambda: self.question() != asked)

    def sum_up(self, folder: Path) -> None:
        say(self.cluster.output_of("show", "--run", RUN))
        if self.mock:
            answered = self.mock.answered
            repeats = len(answered) - len(set(answered))
            say(f"The model answered {len(answered)} requests, of which {repeats} were repeats.\n")
        paragraphs = (folder / "report.md").read_text(encoding="utf-8").split("\n\n")
        say("\n\n".join(textwrap.fill(each, 88) for each in paragraphs))

    def subtasks(self) -> list[rtq.TaskInfo]:
        return [info for info in self.app.list(run=RUN) if info.name == "investigate"]

    def stored_steps(self) -> int:
        return sum(len(self.app.get(subtask.id).steps()) for subtask in self.subtasks())

    def has_suspended(self) -> bool:
        return any(each.outcome == "suspended" for each in self.research.info().attempts)

    def question(self) -> rtq.Wait | None:
        waits = self.research.info().waiting_on
        return next((wait for wait in waits if wait.kind == "question"), None)

    def is_over(self) -> bool:
        return self.app.get_run(RUN).info().state == "completed"

    def until(self, probe: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := probe()):
            self.cluster.check()
            has_failed = self.app.get_run(RUN).info().state in ("failed", "cancelled")
            if has_failed or time.monotonic() > deadline:
                raise RuntimeError(self.cluster.output_of("why", "--run", RUN))
            time.sleep(0.1)
        return found


async def has_handler(assistant: Client, name: str) -> bool:
    listed = (await assistant.call_tool("list_handlers", {})).structured_content
    return any(handler["name"] == name for handler in listed["handlers"])


def main() -> None:
    mock, settings = None, {}
    if "RESEARCH_MODEL" not in os.environ:
        mock = MockModel()
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        settings = {"RESEARCH_MODEL": NAME, "OPENAI_BASE_URL": mock.url, "OPENAI_API_KEY": "none"}
        settings |= {"NO_PROXY": "*", "no_proxy": "*"}
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name), settings) as cluster:
        Story(cluster, mock).tell(" ".join(sys.argv[1:]) or QUESTION, Path(name))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its processes stop too.
    try:
        main()
    except RuntimeError as error:
        say(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
