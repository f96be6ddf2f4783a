"""Who this process acts as, for a task's history and the events."""

from __future__ import annotations

import os

from rtq._api import current


def actor() -> str:
    """The task that this code runs in, or else the user and the host."""
    execution = current.find()
    if task_id := execution.job.id if execution else os.environ.get("RTQ_TASK_ID"):
        return f"task {task_id}"
    import getpass

    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user who has no name.
        user = str(os.getuid())
    return f"{user}@{os.uname().nodename}"
