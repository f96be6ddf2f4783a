"""Gathering all that is wrong with a plan, so that one round of edits can mend it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rtq._core.errors import InvalidInput
from rtq._plans.nodes import PlanError

_MAX_SHOWN = 20


class Problems:
    def __init__(self, filename: str = "") -> None:
        self._filename = filename
        self.counts_tasks = False
        """JSON's parser tells no lines, so in a JSON file a task's number stands for its line."""
        self._found: set[tuple[int, str]] = set()

    def __bool__(self) -> bool:
        return bool(self._found)

    @property
    def full(self) -> bool:
        """No more would be shown, so a slow check may as well stop."""
        return len(self._found) > _MAX_SHOWN

    def add(self, line: int, problem: str) -> None:
        self._found.add((line, problem))

    @contextmanager
    def noting(self, line: int = 0) -> Iterator[None]:
        """Note a refusal, at this line unless it knows its own, and go on."""
        try:
            yield
        except InvalidInput as error:
            self.add(error.line if isinstance(error, PlanError) else line, str(error))

    def last(self) -> tuple[int, str]:
        """The problem on the latest line, and that line."""
        return max(self._found)

    def raise_any(self) -> None:
        """Raise `InvalidInput`, with a line for each problem: "plan.yaml:12: ...".

        Where tasks are counted, it is a `PlanError` that has the number of the first at fault.
        """
        lines = [self._place(line) + problem for line, problem in sorted(self._found)]
        if self.full:
            lines[_MAX_SHOWN:] = ["and more"]
        if lines and self.counts_tasks:
            raise PlanError(min(self._found)[0], "\n".join(lines))
        if lines:
            raise InvalidInput("\n".join(lines))

    def _place(self, line: int) -> str:
        if not self._filename:
            return ""
        if not line:
            return f"{self._filename}: "
        return f"{self._filename}:{' task ' if self.counts_tasks else ''}{line}: "
