"""Parts of rtq that need libraries which a plain install leaves out."""

from __future__ import annotations

import re
import shlex
from importlib.util import find_spec

from rtq._core.errors import Misconfigured


class MissingExtra(Misconfigured, ImportError):
    pass


def install_command(extra: str) -> str:
    """It names the extra's own libraries, since on PyPI the name rtq is another project's."""
    from importlib import metadata

    try:
        listed = "\n".join(metadata.requires("rtq") or ())
    except metadata.PackageNotFoundError:
        listed = ""
    wanted = re.findall(rf"^(.+); extra == ['\"]{extra}['\"]$", listed, re.MULTILINE)
    return shlex.join(["pip", "install", *(wanted or [f"rtq[{extra}] @ git+URL"])])


def is_installed(*modules: str) -> bool:
    try:
        return all(map(find_spec, modules))
    except ModuleNotFoundError:  # A parent package is missing.
        return False


def require(extra: str, *modules: str) -> None:
    if not is_installed(*modules):
        raise MissingExtra(f"this needs the extra rtq[{extra}]: {install_command(extra)}")
