"""Bundling the files in lua/ into code that Redis can load.

There are two forms of the same source. The function library has every entry point, and builds each
module once. A script has one entry point, and builds its modules again at every call.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rtq._calls.options import record_defaults
from rtq._declarations import resources

_HERE = Path(__file__).parent
# A wheel carries the Lua inside the package; a checkout has it at the top.
LUA = _HERE / "lua" if (_HERE / "lua").is_dir() else _HERE.parents[1] / "lua"

_DEFAULTS = "storage.defaults"
"""This module has no file. It is generated, so that each option's default is written only once."""

_REQUIRE = re.compile(r'require\("([^"]*)"\)')
_MODE = re.compile(r"^return entry_point\.(read|write|grow)\(", re.MULTILINE)
_COMMAND = re.compile(r'(?:redis\.call|tx\.(?:read|send|send_all))\(\s*"([A-Z]+)"')
_LINE = re.compile(r"@?user_(?:function|script):(\d+)")
_FLAGS = {"read": "no-writes", "write": "allow-oom", "grow": ""}

# Redis has no `require`, so a bundle defines its own. It also copies the globals that the modules
# use into locals, which are several times faster.
_LOADER = """\
local ipairs, math, next, pairs, pcall, redis, string, table, tonumber, type, unpack =
  ipairs, math, next, pairs, pcall, redis, string, table, tonumber, type, unpack
local builders, modules = {}, {}
local function require(name)
  modules[name] = modules[name] or builders[name]()
  return modules[name]
end
"""
_OPENING = 'builders["{}"] = function()\n'
_OPENED = re.compile(r'builders\["(.*)"\] = function\(\)')


class Bundle(NamedTuple):
    source: str
    name: str
    """A script's SHA-1, or the library's name. The library's functions begin with that name."""

    def locate(self, error: str) -> str:
        """Replace each of the bundle's line numbers in an error by the file and line in lua/."""

        def place(match: re.Match[str]) -> str:
            before = self.source.splitlines()[: int(match[1])]
            for distance, line in enumerate(reversed(before)):
                if opening := _OPENED.fullmatch(line):
                    return f"{_path(opening[1]).relative_to(LUA)}:{distance}"
            return match[0]

        return _LINE.sub(place, error)


def _path(module: str) -> Path:
    return LUA / f"{module.replace('.', '/')}.lua"


def _table(numbers: dict[str, int]) -> str:
    return "{ " + ", ".join(f"{name} = {number}" for name, number in numbers.items()) + " }"


def _source(module: str) -> str:
    if module == _DEFAULTS:
        task, resource = _table(record_defaults()), _table(resources.DEFAULTS)
        return f"return {{ task = {task}, resource = {resource} }}\n"
    return _path(module).read_text(encoding="utf-8")


def _gather(module: str, found: dict[str, str], chain: tuple[str, ...] = ()) -> None:
    """Add a module's source to `found`, after the sources of the modules that it requires."""
    source = _source(module)
    for match in _REQUIRE.finditer(source):
        if (name := match[1]) in found:
            continue
        exists = name == _DEFAULTS or _path(name).is_file()
        if name in (*chain, module) or not exists:
            line = source.count("\n", 0, match.start()) + 1
            problem = "is required in a circle" if exists else "does not exist"
            raise ImportError(f"{_path(module).name}:{line}: the module {name!r} {problem}")
        _gather(name, found, (*chain, module))
    found[module] = source


def _with_modules(entry_points: Iterable[str]) -> str:
    found: dict[str, str] = {}
    for name in entry_points:
        _gather(f"entry_points.{name}", found)
    return _LOADER + "".join(f"{_OPENING.format(name)}{body}end\n" for name, body in found.items())


def _digest(source: str) -> str:
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


@cache
def _flag(entry_point: str) -> str:
    (mode,) = _MODE.findall(_source(f"entry_points.{entry_point}"))
    return _FLAGS[mode]


def writes(entry_point: str) -> bool:
    return _flag(entry_point) != _FLAGS["read"]


@cache
def script(entry_point: str) -> Bundle:
    flag = _flag(entry_point)
    source = f"#!lua flags={flag}\n" if flag else "#!lua\n"
    source += _with_modules([entry_point])
    source += f'return require("entry_points.{entry_point}")(KEYS, ARGV)\n'
    return Bundle(source, _digest(source))


@cache
def library() -> Bundle:
    """The library's name has a digest of its code, so that releases can run side by side."""
    entry_points = sorted(path.stem for path in (LUA / "entry_points").glob("*.lua"))
    source = _with_modules(entry_points)
    name = f"rtq_{_digest(source)[:12]}"
    # While a library loads, Redis hides even `string` from it. So the first call runs the loader.
    source = f"local function load()\n{source}return require\nend\nlocal require\n"
    for each in entry_points:
        flags = f'"{_flag(each)}"' if _flag(each) else ""
        source += (
            f'redis.register_function({{ function_name = "{name}_{each}", flags = {{ {flags} }}, '
            "callback = function(keys, args) require = require or load() "
            f'return require("entry_points.{each}")(keys, args) end }})\n'
        )
    return Bundle(f"#!lua name={name}\n{source}", name)


@cache
def commands_used() -> list[str]:
    """The Redis commands that an ACL must allow. Those sent with `redis.pcall` are optional."""
    sources = (path.read_text(encoding="utf-8") for path in LUA.rglob("*.lua"))
    return sorted({command for source in sources for command in _COMMAND.findall(source)})
