"""What Redis says of itself."""

from __future__ import annotations

from rtq._connections.ops import Op, RawCommand, text
from rtq._core.errors import ErrorReply, Forbidden


def read(section: str) -> Op[dict[str, str]]:
    """Empty if the server hides INFO, as an ACL or a managed service may."""
    try:
        reply = yield RawCommand(("INFO", section))
    except (ErrorReply, Forbidden):
        return {}
    return dict(line.split(":", 1) for line in text(reply).splitlines() if ":" in line)
