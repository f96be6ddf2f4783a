"""Tracebacks for users, who look for their own code in them."""

from __future__ import annotations

import os
from pathlib import Path
from traceback import FrameSummary, StackSummary, TracebackException
from types import TracebackType

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_DEMO = f"{_PACKAGE}_cli{os.sep}"  # The demo's handlers stand for a user's.


def traceback_of(error: BaseException, start: TracebackType | None) -> str:
    """As Python prints it, but without rtq's frames. `start` is the first frame to consider."""
    whole = TracebackException(type(error), error, start, compact=True)
    left = [(whole, error)]
    while left:
        shown, raised = left.pop()
        shown.stack = _without_rtq(shown.stack, raised)
        linked = [(shown.__cause__, raised.__cause__), (shown.__context__, raised.__context__)]
        if isinstance(raised, BaseExceptionGroup):
            linked += zip(shown.exceptions or (), raised.exceptions, strict=False)
        left += [(summary, other) for summary, other in linked if summary and other is not None]
    return "".join(whole.format())


def _without_rtq(stack: StackSummary, error: BaseException) -> StackSummary:
    """Keeps rtq's innermost frames if they raised an error such as a `TypeError`, which is not one
    of rtq's own. That may be a fault in rtq, and a report of it needs those frames."""
    of_others = [at for at, frame in enumerate(stack) if not _is_of_rtq(frame)]
    is_deliberate = type(error).__module__.partition(".")[0] == "rtq"
    rest = [] if is_deliberate else stack[max(of_others, default=-1) + 1 :]
    return StackSummary.from_list([*(stack[at] for at in of_others), *rest])


def _is_of_rtq(frame: FrameSummary) -> bool:
    return frame.filename.startswith(_PACKAGE) and not frame.filename.startswith(_DEMO)
