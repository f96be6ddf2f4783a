"""Keeping secrets out of what is shown."""

from __future__ import annotations

import re
from dataclasses import replace

from rtq._core.calls import COMMAND
from rtq._core.models import TaskInfo


def masked(info: TaskInfo) -> TaskInfo:
    """A command's environment is where its secrets go."""
    if info.name != COMMAND or not info.kwargs.get("env"):
        return info
    return replace(info, kwargs=info.kwargs | {"env": dict.fromkeys(info.kwargs["env"], "***")})


def without_logins(message: str) -> str:
    """An error may quote a URL."""
    return re.sub(r"://\S*@", "://***@", message)


def error_text(error: Exception) -> str:
    return without_logins(" ".join([str(error), *getattr(error, "__notes__", ())]))
