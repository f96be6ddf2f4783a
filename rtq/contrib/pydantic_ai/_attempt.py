"""The agent runs of one attempt, and how a replay knows each again."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic_ai import RunContext

from rtq._api import current
from rtq._api.context import Context
from rtq._replay import branches, keys
from rtq._replay.effects import enclosing_step

_lock = threading.Lock()


@dataclass
class AgentRun:
    key: str
    answered_at: dict[int, datetime] = field(default_factory=dict)
    """The stored time of the model's response in each turn."""

    def position(self, ctx: RunContext[Any]) -> tuple[object, ...]:
        """Where in the run a call is made. The latest response is part of that: if it ever has to
        be asked for again, what followed the old one no longer fits."""
        turn = ctx.run_step
        latest = self.answered_at.get(turn) or self.answered_at.get(turn - 1)
        return self.key, turn, latest, ctx.tool_call_id


class Attempt:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.tokens: Counter[str] = Counter()
        """What its own model calls have used of each resource."""
        self._runs: dict[tuple[str, str | None], AgentRun] = {}
        self._places: dict[str, list[branches.Place]] = {}
        self._default_ids: set[str] = set()
        self._default_counts: Counter[str] = Counter()

    @classmethod
    def current(cls) -> Attempt:
        """It is kept on the context, since in a weak table it would keep its own key alive."""
        context = current.current()
        attempt: Attempt = vars(context).setdefault("_agents", cls(context))
        return attempt

    def next_run_id(self, agent: str) -> str:
        self._here()  # From now on, it is known which asyncio task starts which.
        # A step's function does not run in a replay, so its runs are counted apart.
        prefix = ":".join(filter(None, [self.context.id, enclosing_step.get(), agent]))
        with _lock:
            self._default_counts[prefix] += 1
            self._default_ids.add(run_id := f"{prefix}:{self._default_counts[prefix]}")
        return run_id

    def begin_run(self, agent: str, ctx: RunContext[Any]) -> AgentRun:
        """Like a step, a run is found by what it is and by how often that has occurred. A default
        id is no part of it, as concurrent runs may draw theirs in another order."""
        chosen_id = None if ctx.run_id in self._default_ids else ctx.run_id
        digest = keys.digest(enclosing_step.get(), agent, ctx.prompt, chosen_id)
        place = self._here()
        with _lock:
            places = self._places.setdefault(digest, [])
            if places and not place.always_follows(places[-1]):
                self.context._open_journal()._fail(
                    f"concurrent runs of the agent {agent!r} have the same prompt, so a replay "
                    "could not tell them apart; give each a run_id"
                )
            places.append(place)
            run = self._runs[agent, ctx.run_id] = AgentRun(f"{digest}-{len(places)}")
        return run

    def run_of(self, agent: str, ctx: RunContext[Any]) -> AgentRun:
        """Another capability may call for a step before the run has reached ours."""
        return self._runs.get((agent, ctx.run_id)) or self.begin_run(agent, ctx)

    def _here(self) -> branches.Place:
        return branches.Place.here(self.context._root)
