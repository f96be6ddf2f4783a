"""Keeping secrets out of what is shown."""

from __future__ import annotations

import re
from dataclasses import replace

from rtq._core.calls import COMMAND
from rtq._core.models import TaskInfo

_CREDENTIAL = re.compile(r"auth|cookie|credential|key|passw|secret|session|token", re.IGNORECASE)


def masked_headers(headers: dict[str, str]) -> dict[str, str]:
    """Most are trace ids and the like, which are worth seeing."""
    return {name: "***" if _CREDENTIAL.search(name) else text for name, text in headers.items()}


def masked(info: TaskInfo) -> TaskInfo:
    """A command's environment is where its secrets go, and a handler's may be in its headers."""
    if info.headers:
        info = replace(info, headers=masked_headers(info.headers))
    if info.name == COMMAND and info.kwargs.get("env"):
        info = replace(info, kwargs=info.kwargs | {"env": dict.fromkeys(info.kwargs["env"], "***")})
    return info


def without_logins(message: str) -> str:
    """An error may quote a URL."""
    return re.sub(r"://\S*@", "://***@", message)


def error_text(error: Exception) -> str:
    return without_logins(" ".join([str(error), *getattr(error, "__notes__", ())]))
