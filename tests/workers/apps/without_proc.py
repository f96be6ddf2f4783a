"""Runners that must list processes with `ps`, as on macOS."""

import os
import subprocess

from rtq._runner import programs
from tests.support.handlers import app, note

programs._has_proc = lambda: False
_real = programs._from_ps
# However slow the machine is, every program seems to have started within the last second.
programs._from_ps = lambda: (each._replace(age=-1) for each in _real())
kept = []


@app.lifespan
def with_a_program():
    with subprocess.Popen(["sleep", "600"]) as program:
        yield
        program.kill()


@app.task
def keep_a_program():
    kept.append(subprocess.Popen(["sleep", "600"]))
    return os.getpid()


@app.task
def just_raise():
    note("raised")
    raise ValueError


@app.task
def leave_a_program_and_raise():
    note("left", subprocess.Popen(["sleep", "600"]).pid)
    raise ValueError
