"""The pydantic-ai runs of one attempt: their ids, and the keys of their steps."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic_ai import RunContext

from rtq._api.context import Context
from rtq._replay.branches import enclosing_step
from rtq._replay.digests import digest
from rtq.contrib._agent_runs import PerAttempt, RunFinder, RunIdentity

_lock = threading.Lock()


@dataclass
class AgentRun:
    identity: RunIdentity
    answered_at: dict[int, datetime] = field(default_factory=dict)
    """The stored time of the model's response in each turn."""

    def key_of(self, ctx: RunContext[Any], what: str, subject: object) -> str:
        return (
            f"{self.identity.label} {ctx.run_step} {digest(what, ctx.tool_call_id, subject)[:12]}"
        )

    def position(self, ctx: RunContext[Any]) -> tuple[object, ...]:
        """A step's arguments. Steps that release 1.1 stored have no keys, and match by these."""
        turn = ctx.run_step
        latest = self.answered_at.get(turn) or self.answered_at.get(turn - 1)
        return self.identity.call, turn, latest, ctx.tool_call_id


class AgentRuns(PerAttempt):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.finder = RunFinder.current()
        self._runs: dict[tuple[str, str | None], AgentRun] = {}
        self._default_ids: set[str] = set()
        self._default_counts: Counter[tuple[str | None, str]] = Counter()
        self._journal.on_replay_inside.append(self._replay_inside)

    def _replay_inside(self, steps: set[str]) -> None:
        """A step is tried again, so the runs inside it get the same ids again."""
        with _lock:
            for key in [each for each in self._default_counts if each[0] in steps]:
                del self._default_counts[key]

    def next_run_id(self, agent: str) -> str:
        # A step's function does not run in a replay, so its runs are counted apart.
        prefix = ":".join(filter(None, [self.context.id, outer := enclosing_step.get(), agent]))
        with _lock:
            self._default_counts[outer, agent] += 1
            self._default_ids.add(run_id := f"{prefix}:{self._default_counts[outer, agent]}")
        return run_id

    async def run_of(self, agent: str, ctx: RunContext[Any]) -> AgentRun:
        """Begins the run if need be, since another capability may need a step before `for_run`."""
        return self._runs.get((agent, ctx.run_id)) or await self.begin_run(agent, ctx)

    async def begin_run(self, agent: str, ctx: RunContext[Any]) -> AgentRun:
        # Ignore a default id, since concurrent runs may draw theirs in another order in a replay.
        chosen_id = None if ctx.run_id in self._default_ids else ctx.run_id
        activity = self._journal.activity
        finding = self.finder.begin(agent, ctx.prompt, chosen_id, activity.tree.place())
        run = self._runs[agent, ctx.run_id] = AgentRun(await activity.arun(finding))
        return run
