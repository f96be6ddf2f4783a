"""Can the model test fail? Break one rule of the Lua at a time and see: `make mutants`.

python -m tests.model.mutants                  every mutant
python -m tests.model.mutants holds blame      the mutants of these parts
python -m tests.model.mutants storage/records  the mutants of this module
"""

import contextlib
import io
import logging
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from rtq._connections import scripts
from tests.model import (
    blame_machine,
    budget_machine,
    debounce_machine,
    deploy_machine,
    deploy_mutations,
    keep_machine,
    machine,
    mutations,
    needs_machine,
    retention_model,
    scenarios,
    schedule_machine,
    sequence_machine,
)
from tests.model.admission_machine import AdmissionMachine
from tests.model.hold_machine import HoldMachine
from tests.model.queue_machine import QueueMachine
from tests.model.step_machine import StepMachine
from tests.model.step_mutations import STEPS
from tests.support.servers import Server

EXAMPLES = 300
EXPLORERS = {
    "queue": partial(machine.explore, QueueMachine),
    "agents": scenarios.explore,
    "admission": partial(machine.explore, AdmissionMachine),
    "blame": blame_machine.explore,
    "debounce": partial(machine.explore, debounce_machine.DebounceMachine),
    "schedules": partial(machine.explore, schedule_machine.ScheduleMachine),
    "deploys": deploy_machine.explore,
    "holds": partial(machine.explore, HoldMachine),
    "keep": partial(machine.explore, keep_machine.KeepMachine),
    "retention": retention_model.explore,
    "sequences": partial(machine.explore, sequence_machine.SequenceMachine),
    "budgets": partial(machine.explore, budget_machine.BudgetMachine),
    "steps": partial(machine.explore, StepMachine),
    "needs": partial(machine.explore, needs_machine.NeedsMachine),
}
MUTANTS = {
    "queue": mutations.QUEUE,
    "agents": mutations.AGENTS,
    "admission": mutations.ADMISSION,
    "blame": mutations.BLAME,
    "debounce": debounce_machine.MUTATIONS,
    "schedules": schedule_machine.MUTATIONS,
    "deploys": deploy_mutations.DEPLOYS,
    "holds": mutations.HOLDS,
    "keep": keep_machine.MUTATIONS,
    "retention": mutations.RETENTION,
    "sequences": sequence_machine.MUTATIONS,
    "budgets": budget_machine.MUTATIONS,
    "steps": STEPS,
    "needs": needs_machine.MUTATIONS,
}


def fails(part, server, original, folder, mutation=None):
    scripts.LUA = Path(shutil.copytree(original, folder / "lua", dirs_exist_ok=True))
    scripts.library.cache_clear()
    if mutation:
        module, old, new = mutation
        file = scripts.LUA / f"{module}.lua"
        assert old in file.read_text(), f"{module}.lua no longer holds {old!r}"
        file.write_text(file.read_text().replace(old, new))
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            EXPLORERS[part](server, EXAMPLES, shrink=False)
    except AssertionError:
        return True
    return False


def count_survivors(part, mutants, *setting):
    if fails(part, *setting):
        sys.exit("The model test fails with no mutation, so a caught mutant would mean nothing.")
    print("passed  ", f"the control for the {part}, with no mutation", flush=True)
    survivors = 0
    for name, mutation in mutants.items():
        caught = fails(part, *setting, mutation)
        print("caught  " if caught else "SURVIVED", name, flush=True)
        survivors += not caught
    return survivors


def chosen(words):
    """The mutants of each part, for the parts and the modules that `words` name."""
    modules = {mutation[0] for mutants in MUTANTS.values() for mutation in mutants.values()}
    if unknown := set(words) - modules - MUTANTS.keys():
        sys.exit(f"No mutants for {', '.join(sorted(unknown))}. The parts: {', '.join(MUTANTS)}.")
    return {
        part: {
            name: mutation
            for name, mutation in mutants.items()
            if not words or part in words or mutation[0] in words
        }
        for part, mutants in MUTANTS.items()
    }


def main():
    parts = chosen(sys.argv[1:])
    logging.disable()  # The models declare schedules as they go, which a real app is warned of.
    original = scripts.LUA
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder)
        try:
            return sum(
                count_survivors(part, mutants, server, original, Path(folder))
                for part, mutants in parts.items()
                if mutants
            )
        finally:
            server.kill()


if __name__ == "__main__":
    sys.exit(main())
