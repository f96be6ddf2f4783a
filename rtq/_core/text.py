"""Making users' text safe to store and to show."""

from __future__ import annotations

import difflib
import re
import reprlib
import signal
from collections.abc import Collection, Iterable

_MAX_QUOTED = 80
# Characters of ordinary writing that `str.isprintable` rejects.
_ALSO_PRINTABLE = re.compile(
    r"""(
        (?<=[^\0-\x7f]) [\u200c\u200d] (?=[^\0-\x7f])      # a joiner, in an emoji or in Persian
      | \U0001f3f4 [\U000e0061-\U000e007a]{5} \U000e007f   # a flag such as Scotland's
      | [\U0001f300-\U0001faff]                            # an emoji newer than this Python
    )""",
    re.VERBOSE,
)


def is_printable(text: str) -> bool:
    return text.isprintable() or _ALSO_PRINTABLE.sub("", text).isprintable()


def printable(text: str, *, keep: str = "") -> str:
    """Spell out control characters, so that text cannot steer a terminal or forge a log line."""
    if text.isprintable():
        return text
    parts = _ALSO_PRINTABLE.split(text)
    parts[::2] = (
        "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in part)
        for part in parts[::2]
    )
    return "".join(parts)


def storable(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def clip_middle(text: str, limit: int) -> str:
    """Shorten text whose two ends matter, such as a traceback."""
    if len(text) <= limit:
        return text
    head, tail = limit // 4, limit - limit // 4 - 40
    return f"{text[:head]}\n… {len(text) - head - tail:,} characters cut …\n{text[-tail:]}"


class _ShortRepr(reprlib.Repr):
    """Never builds the whole repr of a large value, which may not fit in memory."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 3, _MAX_QUOTED, _MAX_QUOTED

    def repr_instance(self, x: object, level: int) -> str:
        if isinstance(x, str | bytes | bytearray):
            return repr(x[:_MAX_QUOTED])
        if isinstance(x, Collection):
            return f"<{type(x).__name__}>"
        return super().repr_instance(x, level)


def quote(value: object) -> str:
    """A short repr, for an error message."""
    try:
        return clip(_ShortRepr().repr(value), _MAX_QUOTED)
    except ValueError:  # An integer with too many digits to print.
        return f"a huge {type(value).__name__}"


def no_attribute(owner: object, name: str, instead: dict[str, str]) -> AttributeError:
    """The error for a missing attribute. `instead` maps other queues' names to rtq's, for a
    hint."""
    hint = f"; use {instead[name]}" if name in instead else ""
    return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}{hint}")


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint to end a message with, if one of the choices is close to `word`."""
    close = difflib.get_close_matches(clip(word, 200), list(choices), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def describe(error: BaseException) -> str:
    try:
        words = str(error)
    except BaseException:
        words = "<its str() failed>"
    return f"{type(error).__name__}: {words}" if words else type(error).__name__


def describe_exit(status: int) -> str:
    """A process's exit status, negative for a signal."""
    if status >= 0:
        return f"exited with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
