"""What apps have declared, and which of it is in force."""

from __future__ import annotations

import shlex

from rtq._store import config as stored

read = stored.read
forget = stored.forget


def forget_command(app: str) -> str:
    return f"rtq config --forget={shlex.quote(app)}"
