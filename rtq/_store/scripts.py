"""Loading the Lua: each script becomes one chunk, with the modules that it requires inlined."""

from __future__ import annotations

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_REQUIRE = re.compile(r'require\("([^"]*)"\)')
_HERE = Path(__file__).parent
# A wheel carries the Lua inside the package; a checkout has it at the top.
LUA = _HERE / "lua" if (_HERE / "lua").is_dir() else _HERE.parents[1] / "lua"

# Redis runs a script from its first line on every call. Many calls never use these modules, so
# each is built when one of its fields is first read.
_BUILT_ON_DEMAND = {
    "accounts",
    "breakers",
    "calls",
    "copies",
    "endings",
    "settle",
    "dependencies",
    "events",
    "limits",
    "lost",
    "resources",
}
_LAZY = """\
local builders = {}
local unbuilt = { __index = function(module, field)
  return setmetatable(module, { __index = builders[module]() })[field]
end }
local function lazy(build)
  local module = setmetatable({}, unbuilt)
  builders[module] = build
  return module
end
"""


class Script(NamedTuple):
    source: str
    sha: str
    writes: bool


def _inline(path: Path, modules: dict[str, str], chain: tuple[str, ...]) -> str:
    """The file's text, with what it requires added to `modules` in the order needed."""
    source = path.read_text(encoding="utf-8")

    def include(match: re.Match[str]) -> str:
        name, file = match[1], LUA / "lib" / f"{match[1]}.lua"
        if name in chain or not file.is_file():
            line = source.count("\n", 0, match.start()) + 1
            problem = "is required in a circle" if name in chain else "does not exist"
            raise ImportError(f"{path.name}:{line}: the module {name!r} {problem}")
        if name not in modules:
            modules[name] = _inline(file, modules, (*chain, name))
        return f"lib_{name}"

    return _REQUIRE.sub(include, source)


@cache
def load(name: str) -> Script:
    modules: dict[str, str] = {}
    main = _inline(LUA / f"{name}.lua", modules, ())
    source = _LAZY
    for module, body in modules.items():
        build = f"function()\n{body}end"
        source += f"local lib_{module} = "
        source += f"lazy({build})\n" if module in _BUILT_ON_DEMAND else f"({build})()\n"
    source += main
    sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    return Script(source, sha, writes="return ns.read(" not in main)


@cache
def commands_used() -> list[str]:
    """Every Redis command that the scripts cannot do without."""
    used: set[str] = set()
    for path in LUA.rglob("*.lua"):
        source = path.read_text(encoding="utf-8")
        for head in re.findall(r"(?:redis\.call\(|writing\(body,)([^,)]*)", source):
            used.update(re.findall(r'"([A-Z]+)"', head))
    return sorted(used)
