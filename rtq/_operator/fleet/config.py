"""What apps have declared, and which of it is in force."""

from __future__ import annotations

from rtq._store import config as stored
from rtq._wording.phrases import command

read = stored.read
forget = stored.forget


def forget_command(app: str) -> str:
    return command("config", None, f"--forget={app}")
