"""Making a suggested command reach the same queue as the command that suggests it."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field

# Where a URL can hold a password, by the shell variable that stands in for it. A login with no
# colon is hidden whole, as it may be a password whose colon was forgotten.
_PASSWORDS = [
    ("REDIS_PASSWORD", re.compile(r"(://(?:[^:/?]*:)?)[^/?]+(?=@)")),
    ("REDIS_PASSWORD", re.compile(r"([?&]password=)[^&]+")),
    ("SENTINEL_PASSWORD", re.compile(r"([?&]sentinel_password=)[^&]+")),
]


def _for_shell(url: str) -> str:
    """The URL as one shell word, with no password in it."""
    # Within double quotes, these characters are safe only if the quotes pause for an escape.
    hidden = escaped = re.sub(r'([$`"\\!])', r'"\\\1"', url)
    for variable, pattern in _PASSWORDS:
        hidden = pattern.sub(rf"\1${{{variable}?}}", hidden)
    if hidden == escaped:
        return shlex.quote(url)
    holders = (name for name, value in os.environ.items() if value == url and name.isidentifier())
    return f'"${holder}"' if (holder := min(holders, default=None)) else f'"{hidden}"'


@dataclass(frozen=True)
class Target:
    """The --url and --namespace that were given as flags."""

    url: str | None = field(default=None, repr=False)
    namespace: str | None = None

    def add_to(self, command: str) -> str:
        # `rtq dev` would try to listen at the URL.
        if not command.startswith("rtq ") or command.startswith("rtq dev"):
            return command
        flags = f" --namespace {shlex.quote(self.namespace)}" if self.namespace else ""
        flags += f" --url {_for_shell(self.url)}" if self.url else ""
        options, dashes, subject = command.partition(" -- ")
        return options + flags + dashes + subject
