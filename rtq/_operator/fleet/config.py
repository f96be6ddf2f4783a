"""What apps have declared, and which of it is in force."""

from __future__ import annotations

from rtq._store import config as stored
from rtq._store import stored as stored_values
from rtq._wording.phrases import command

read = stored.read
forget = stored.forget
announce_dev_blobs = stored_values.announce_dev_blobs


def forget_command(app: str) -> str:
    return command("config", None, f"--forget={app}")
