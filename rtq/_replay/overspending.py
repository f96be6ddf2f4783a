"""Stopping an attempt whose `ctx.spend` has passed a resource's budget.

The attempt stops before its next step, spawn or wait, where no work is lost. If it goes on spending
without making such a call, it stops at a spend. Either way, it resumes when the budget has room.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rtq._attempts.endings import AttemptEnded
from rtq._attempts.reports import failure_report
from rtq._replay.branches import Tree
from rtq._replay.safe_points import SafePoints

# One call may be reported in two spends, such as for its input and its output.
_SPENDS_ALLOWED = 2


class Overspending:
    def __init__(self, safe_points: SafePoints, tree: Tree) -> None:
        self._safe_points, self._tree = safe_points, tree
        self._spends = Counter[object]()

    def note(self, resource: str, within: Sequence[str]) -> None:
        """`within` has the row keys of the steps around the spend, outermost first."""
        reason = f"it passed the budget of {resource}, so it waits for room"
        self._safe_points.stop_soon(failure_report("interrupted", reason))
        # Each step in flight may report its cost, inside the step or in its branch afterwards.
        branch = self._tree.here()
        spender = within[0] if within else branch if branch.calls else None
        self._spends[spender] += 1
        if self._spends[spender] > _SPENDS_ALLOWED:
            ended = AttemptEnded()
            ended.reason = reason
            raise ended
