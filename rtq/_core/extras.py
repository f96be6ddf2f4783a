"""Parts of rtq that need libraries which a plain install leaves out."""

from __future__ import annotations

import json
import shlex
from importlib import metadata
from importlib.util import find_spec
from urllib.parse import urlsplit

from rtq._core.errors import Misconfigured


class MissingExtra(Misconfigured, ImportError):
    pass


def _source() -> str:
    """Where rtq was installed from. On PyPI, its name belongs to another project."""
    try:
        origin = json.loads(metadata.distribution("rtq").read_text("direct_url.json") or "")
        url = urlsplit(str(origin["url"]))
    except (metadata.PackageNotFoundError, ValueError, KeyError):
        return "git+URL"
    address = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{address}@{vcs['commit_id']}"
    return address


def require(extra: str, *modules: str) -> None:
    """Raise an error that gives the install command, unless these modules can be imported."""
    for module in modules:
        try:
            is_installed = find_spec(module) is not None
        except ModuleNotFoundError:  # Its parent package is missing.
            is_installed = False
        if not is_installed:
            wanted = shlex.quote(f"rtq[{extra}] @ {_source()}")
            raise MissingExtra(f"this needs {module}, from the extra {extra}: pip install {wanted}")
