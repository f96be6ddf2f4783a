"""Can the model test fail? Break one rule of the Lua at a time and see: `make mutants`."""

import contextlib
import io
import shutil
import sys
import tempfile
from pathlib import Path

from rtq._store import scripts
from tests.model.machine import explore
from tests.support.servers import Server

EXAMPLES = 300
MUTANTS = {
    "one failure too many": ("endings", "task.failures >= task.max", "task.failures > task.max"),
    "one deferral too few": ("endings", "task.deferrals > task.max", "task.deferrals >= task.max"),
    "no fence": ("tasks", " and task.token == token", ""),
    "gates ignored": ("states", "elseif due > ns.now", "elseif false"),
    "approval ignored": ("states", "elseif task.approval", "elseif false"),
    "a failed parent releases": (
        "dependencies",
        'ended and child.on_parent_failure == "run"',
        "ended",
    ),
    "no revival": ("dependencies", "states.revive(child)", ""),
    "any number of probes": ("attempts", "breakers.begin_probe(need, task)", ""),
    "old verdicts count": ("breakers", "task.claim_ticket > breaker.opened_ticket", "true"),
    "no task is ever the problem": ("endings", "if own_fault then", "if false then"),
    "slots never come back": ("endings", "limits.release(lane.needs[i], task.id)", ""),
    "a freed slot wakes nobody": ("limits", 'lanes.set_timer("limit " .. name, ns.now)', ""),
    "one start over the rate": ("limits", "name), options.rate - 1))", "name), options.rate))"),
    "unique key never freed": ("states", 'redis.call("HDEL", UNIQUE, task.unique)', ""),
    "no cap on follow-ups": ("accounts", "holder.followups + count > cap", "count > cap"),
    "priority reversed": ("lanes", "-tonumber(words[2])", "tonumber(words[2])"),
    "history leaks": ("lost", '"history", ', ""),
    "a repeated batch is copied anew": ("copies", "unpack(keys)) == 0", "unpack(keys)) >= 0"),
    "a repeated spend is charged": ("../update", "number <= (task.last_update or 0)", "false"),
    "a repeated round claims anew": ("../exchange", "round <= worker.round", "false"),
}


def is_caught(server, original, folder, module, old, new):
    scripts.LUA = Path(shutil.copytree(original, folder / "lua", dirs_exist_ok=True))
    file = scripts.LUA / "lib" / f"{module}.lua"
    assert old in file.read_text(), f"{module}.lua no longer holds {old!r}"
    file.write_text(file.read_text().replace(old, new))
    scripts.load.cache_clear()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            explore(server, EXAMPLES, shrink=False)
    except AssertionError:
        return True
    return False


def main():
    original, survivors = scripts.LUA, 0
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder)
        try:
            for name, mutation in MUTANTS.items():
                caught = is_caught(server, original, Path(folder), *mutation)
                print("caught  " if caught else "SURVIVED", name, flush=True)
                survivors += not caught
        finally:
            server.kill()
    return survivors


if __name__ == "__main__":
    sys.exit(main())
