"""A handler's annotations may name what only a type checker imports."""

import sys

import pytest

from rtq._codec.places import SchemaPlace

SOURCE = """
import functools, os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import models
    from models import Order

def traced(function):
    return functools.wraps(function)(lambda *args: function(*args))

@app.task
def plain(label: str, order: Order | None, lines: list[models.Line] = ()) -> Order:
    return label

@app.task
async def awaited(label: str | None, later: DefinedBelow, path: os.OnlyInStubs = None):
    return label

@app.task
@traced
def wrapped(label: str, order: Order):
    return label

class DefinedBelow: ...
"""
HEADERS = ["from __future__ import annotations"]
if sys.version_info >= (3, 14):
    HEADERS.append("# Annotations are lazy by default.")


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("name", ["plain", "awaited", "wrapped"])
def test_the_handler_runs_and_its_text_arguments_are_still_known(app, sandbox, header, name):
    exec(header + SOURCE, {"app": app, "__name__": "tasks"})
    task = app.handler(name).using(priority=1).enqueue("007", None)
    sandbox.drain()
    assert task.result() == "007"
    properties = app._registry.handlers[name].signature.schema["properties"].values()
    assert [SchemaPlace.of(each).takes_text for each in properties][:2] == [True, False]
