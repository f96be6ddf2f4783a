"""Finding known secrets inside other text, in a time that does not grow with their number."""

from __future__ import annotations

import re
from collections.abc import Iterator

_SHORTEST = 6
"""A shorter secret is not looked for, since it would match ordinary words."""
_LONGEST_PART = 64
"""A longer secret is looked for in parts, which bounds the work at each place in a text."""


class QuotedSecrets:
    def __init__(self) -> None:
        self._parts: set[str] = set()
        self._lengths: dict[str, set[int]] = {}
        """The lengths of the parts that begin with these `_SHORTEST` characters."""
        self._possible_start: re.Pattern[str] | None = None

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, *spellings: str) -> None:
        """Look for one secret from now on. The first spelling is the secret itself."""
        if len(spellings[0]) < _SHORTEST:
            return
        for part in {part for each in spellings for part in _parts_of(each)} - self._parts:
            self._parts.add(part)
            self._lengths.setdefault(part[:_SHORTEST], set()).add(len(part))
            self._possible_start = None

    def replace(self, text: str, mask: str) -> str:
        """Secrets that overlap get one mask between them, so that no end of either shows."""
        if not self._parts:
            return text
        kept, masked_to = [], 0
        for start, end in self._spans(text):
            if start >= masked_to:
                kept.append(text[masked_to:start])
            masked_to = max(masked_to, end)
        return mask.join([*kept, text[masked_to:]])

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        self._possible_start = self._possible_start or self._compile()
        for start in map(re.Match.start, self._possible_start.finditer(text)):
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                if text[start : start + length] in self._parts:
                    yield start, start + length

    def _compile(self) -> re.Pattern[str]:
        """Matches where each of the next characters is one that some part has in that position.
        That skips most of a text quickly. A pattern that listed the parts would try them all."""
        columns = ("".join(set(column)) for column in zip(*self._lengths, strict=True))
        first, *rest = (f"[{re.escape(column)}]" for column in columns)
        return re.compile(f"{first}(?={''.join(rest)})")


def _parts_of(secret: str) -> Iterator[str]:
    """Each part overlaps the next, so that the whole secret gets one mask."""
    for start in range(0, len(secret) - _LONGEST_PART, _LONGEST_PART - 1):
        yield secret[start : start + _LONGEST_PART]
    yield secret[-_LONGEST_PART:]
