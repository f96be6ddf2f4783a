"""Calling the probe functions of open breakers: each call that is due goes to one worker."""

from __future__ import annotations

import math
from collections.abc import Iterable

from rtq._connections.ops import Op, Script, pairs, text
from rtq._core.text import clip, storable
from rtq._store import stored

_MAX_PROBLEM = 200


def take(declared: Iterable[str], room: int) -> Op[tuple[list[tuple[str, str]], float]]:
    """The resource and token of each call that is due, and the seconds until the next is."""
    reply = pairs((yield Script("take_probe_calls", [room, *declared])))
    words = [*map(text, reply["calls"])]
    calls = list(zip(words[::2], words[1::2], strict=True))
    return calls, reply.get("next_in_ms", math.inf) / 1000


def answer(name: str, token: str, problem: str) -> Op[None]:
    """`problem` is what the function raised, or empty if it passed."""
    sealed = yield from stored.seal_text(clip(storable(problem), _MAX_PROBLEM))
    yield Script("answer_probe_call", [name, token, sealed])
