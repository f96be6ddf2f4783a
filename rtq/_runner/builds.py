"""An app's build: the name of one version of its code."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from rtq._api.app import App
from rtq._core import units
from rtq._runner.sources import Sources

_VALID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:+@/-]{0,99}")
_DIGEST_CHARS = 12


def checked(option: str, value: object) -> str:
    if not (isinstance(value, str) and _VALID.fullmatch(value)):
        rule = "up to 100 letters, digits and ._:+@/- that begin with a letter or a digit"
        raise units.refuse(option, rule, value)
    return value


def with_keys(build: str, app: App) -> str:
    """A worker that gains a key is a new build, so it tries the tasks that were held for it."""
    ids = app._client.vault.keys.ids
    return f"{build}+{'.'.join(sorted(ids))}" if ids else build


def build_of(app: App, main: ModuleType | None = None) -> str:
    """`$RTQ_BUILD`, or else a digest of the app's own files. `main` is the module that names it."""
    if named := os.environ.get("RTQ_BUILD"):
        return checked("$RTQ_BUILD", named)
    names = {getattr(each.function, "__module__", "") for each in app._registry.handlers.values()}
    roots = set()
    for module in filter(None, [main, *map(sys.modules.get, names)]):
        with suppress(AttributeError, OSError, TypeError):  # Not every module has a file.
            stat = os.stat(file := module.__file__ or "")
            roots.add((module.__name__, file, stat.st_mtime_ns, stat.st_size))
    return _digest(frozenset(roots))


@lru_cache(maxsize=64)
def _digest(roots: frozenset[tuple[str, str, int, int]]) -> str:
    """Each root is a module's name and file, then the file's time and size for the cache."""
    sources = Sources({name: Path(file) for name, file, _, _ in roots})
    # Folders are left out, so that it does not matter where the app is installed.
    entries = sorted(
        os.fsencode(path.name) + hashlib.sha256(content.replace(b"\r\n", b"\n")).digest()
        for path, content in sources.read()
    )
    return hashlib.sha256(b"".join(entries)).hexdigest()[:_DIGEST_CHARS]
