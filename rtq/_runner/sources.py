"""Finding an app's own files, without importing any of them.

The search starts from the modules that define the app, and follows every import in their text,
including those inside functions. A package counts whole. The standard library, rtq and installed
libraries do not count. Nothing else in the app's folder is looked at, however large that is.
"""

from __future__ import annotations

import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

# Each pattern begins with a fixed word, which makes the search several times faster.
_FROM = re.compile(rb"from[ \t]+([\w.]+)[ \t]+(import)\b")
_IMPORT = re.compile(rb"import(?:[ \t]+([\w. \t,]+)|(?:_module|__)\(\s*f?[\"']([\w.]+))")
_NEVER_OWN = {"rtq", "__main__", *sys.stdlib_module_names}
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}

_PROMPTS = "prompts"
# The folder `prompts` may also hold a data set, which must not make a runner slow to start.
_MAX_PROMPTS, _MAX_PROMPT_BYTES = 1000, 256 * 1024


def _imports(source: bytes) -> set[str]:
    """The modules that a file imports. A comment can match too, which at worst adds a file."""
    froms = {match.start(2): match[1] for match in _FROM.finditer(source)}
    clauses = [*froms.values()]
    for match in _IMPORT.finditer(source):
        if match.start() not in froms:
            clauses += (match[1] or match[2]).split(b",")
    return {words[0].decode() for clause in clauses if (words := clause.split())}


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.name.startswith(".")]
    return []


def _locations(name: str) -> list[Path]:
    """The file of a top-level module, or the folders of a top-level package."""
    with suppress(ImportError, ValueError, AttributeError):
        if spec := importlib.util.find_spec(name):
            places = spec.submodule_search_locations or [spec.origin or ""]
            return [Path(each) for each in places if each]
    return []


def _distributions(folder: Path) -> list[set[str]]:
    """For each distribution that is installed in the folder, the names that it has put there."""
    found = []
    for entry in _entries(folder):
        if entry.name.endswith(".dist-info"):
            with suppress(OSError):
                record = Path(entry, "RECORD").read_text("utf-8", "replace")
                found.append(set(re.findall(r"^\w[^/,]*", record, re.MULTILINE)))
    return found


def _prompts(folder: Path) -> Iterator[Path]:
    for entry in sorted(_entries(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            if entry.name != "__pycache__":
                yield from _prompts(Path(entry))
        elif entry.is_file() and not entry.name.endswith("~"):
            yield Path(entry)


class Sources:
    """`roots` has the file of each module that defines the app or one of its handlers."""

    def __init__(self, roots: Mapping[str, Path]) -> None:
        self._roots = {
            name: file.absolute()
            for name, file in roots.items()
            if name == "__main__" or name.partition(".")[0] not in _NEVER_OWN
        }
        self._root_packages = {name.partition(".")[0] for name in self._roots}
        self._distributions = cache(_distributions)
        self._own_locations = cache(self._find_own)
        self._seen: set[Path] = set()
        self._unread: list[Path] = []

    def read(self) -> Iterator[tuple[Path, bytes]]:
        """Each file with its content, in no particular order."""
        for name, file in self._roots.items():
            self._add(file)
            self._follow(name, file)
        folders, followed = set(), set[str]()
        while self._unread:
            file = self._unread.pop()
            with suppress(OSError):
                yield file, (source := file.read_bytes())
                folders.add(file.parent)
                for name in _imports(source) - followed:
                    self._follow(name, file)
                    if not name.startswith("."):
                        followed.add(name)
        for folder in folders:
            for file in itertools.islice(_prompts(folder / _PROMPTS), _MAX_PROMPTS):
                with suppress(OSError), file.open("rb") as prompt:
                    yield file, prompt.read(_MAX_PROMPT_BYTES)

    def _follow(self, name: str, importer: Path) -> None:
        """Add each folder on the way to a module, since one may lack an `__init__.py`."""
        parts = name.strip(".").split(".")
        if dots := len(name) - len(name.lstrip(".")):
            places = list(importer.parents)[dots - 1 : dots]
        else:
            places = self._own_locations(parts.pop(0))
        for place in places:
            for path in itertools.accumulate(parts, Path.joinpath, initial=place):
                self._add(path)

    def _find_own(self, name: str) -> list[Path]:
        if name in _NEVER_OWN:
            return []
        return [each.absolute() for each in _locations(name) if self._is_own(name, each)]

    def _is_own(self, name: str, location: Path) -> bool:
        """An installed module is the app's own only if it was installed together with the app."""
        if name in self._root_packages:
            return True
        is_among_libraries = location.parent.name in _LIBRARY_FOLDERS
        if is_among_libraries and not any(
            file.is_relative_to(location.parent) for file in self._roots.values()
        ):
            return False
        for names in self._distributions(location.parent):
            if location.name in names:
                return any(each.removesuffix(".py") in self._root_packages for each in names)
        return not is_among_libraries

    def _add(self, path: Path) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        if path.suffix in (".py", ".pyc") and os.path.isfile(path):
            self._unread.append(path)
            return
        for entry in _entries(path):
            is_package = entry.is_dir(follow_symlinks=False) and os.path.isfile(
                os.path.join(entry, "__init__.py")
            )
            if is_package or entry.name.endswith(".py"):
                self._add(Path(entry))
