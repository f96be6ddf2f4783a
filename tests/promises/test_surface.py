"""Programs keep working: surface.txt lists all that they may rely on.

A release may add lines to it. It may never remove one, or change what one means.
"""

import enum
import importlib
import inspect
import json
import pkgutil
import re
import tomllib
from pathlib import Path

import click
import pytest

import rtq
import rtq.contrib
import rtq.testing
from rtq._api.execution import Execution
from rtq._api.job import Job
from rtq._attempts.reports import Report
from rtq._attempts.writes import StoreResult
from rtq._calls.step_options import StepOptions
from rtq._cli import main
from rtq._connections import address
from rtq._mcp.tools import TOOLS
from rtq._monitor import message
from rtq._plans.entries import FIELDS
from rtq._plans.plan import PLAN_FIELDS
from rtq._store import fleet
from rtq.web._routes import _ROUTES
from tests.support.processes import ROOT

PINNED = Path(__file__).with_name("surface.txt")
# These import large SDKs, so a slow test checks them.
SLOW_MODULES = ("rtq.contrib.langgraph", "rtq.contrib.openai_agents")
FREE_FORM = (".kwargs", ".details", "[].options", "[].schema")
MADE_BY_USERS = (rtq.App, rtq.Outage, rtq.Defer, rtq.Fatal, rtq.testing.Sandbox)


def parameters(name, function):
    """A line each, so that a new keyword adds a line and changes none."""
    yield name + (" (async)" if inspect.iscoroutinefunction(function) else "")
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        if "StepOptions" in str(p.annotation) and p.kind is p.VAR_KEYWORD:
            yield from (f"{name}({each}) keyword = None" for each in StepOptions.__annotations__)
        elif p.name != "self":
            where = "keyword" if p.kind is p.KEYWORD_ONLY else f"{p.kind.name.lower()} {position}"
            yield f"{name}({p.name}) {where}" + (
                "" if p.default is p.empty else f" = {p.default!r}"
            )


def python_names():
    for module in (rtq, rtq.testing):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if not isinstance(thing, type):
                yield from parameters(path, thing)
                continue
            yield path
            if thing in MADE_BY_USERS:
                yield from parameters(path, thing.__init__)
            if issubclass(thing, Exception):
                yield from (f"{path} is a {base.__name__}" for base in thing.__mro__[1:-2])
            if issubclass(thing, enum.Enum):
                yield from (f"{path}.{each.name} = {each.value}" for each in thing)
                continue
            for member in {*vars(thing), *getattr(thing, "__annotations__", ())}:
                if not member.startswith("_"):
                    value = vars(thing).get(member)
                    yield from (
                        parameters(f"{path}.{member}", value)
                        if inspect.isfunction(value)
                        else [f"{path}.{member}"]
                    )
    app = rtq.App()
    context = rtq.Context(Execution(None, Job(0, "id", b"", b"", 1, 0, None)), None)
    for each in (
        app,
        app.breaker("b"),
        context,
        rtq.Outage("r"),
        rtq.Defer(),
        rtq.TaskFailed(None),
        rtq.StepFailed("name", "error"),
    ):
        yield from (f"rtq.{type(each).__name__}.{name}" for name in vars(each) if name[0] != "_")


def names_in(path):
    module = importlib.import_module(path)
    for name in module.__all__:
        if name == "Backend":  # Django makes it, and sets its signature.
            yield f"{path}.{name}"
        else:
            yield from parameters(f"{path}.{name}", getattr(module, name))


def pinned_for(path):
    return [line for line in PINNED.read_text().splitlines() if line.startswith(f"{path}.")]


def extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"] if name != "dev")
    modules = pkgutil.iter_modules(rtq.contrib.__path__)
    contrib = (f"rtq.contrib.{each.name}" for each in modules if not each.name.startswith("_"))
    for path in ("rtq.web", "rtq.http", *contrib):
        yield from pinned_for(path) if path in SLOW_MODULES else names_in(path)
    yield from (f"route {route}?id=" for route in ("GET /task", "GET /run") if route in _ROUTES)
    for name, tool in TOOLS.items():
        yield f"mcp {name}" + (f" by --allow {tool.grant}" if tool.grant else "")
        yield from (f"mcp {name}({each})" for each in tool.input_schema()["properties"])
        yield from (f"mcp {name}: .{each}" for each in tool.output_schema()["properties"])


def commands(command=main, path="rtq"):
    yield path, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(None, name), f"{path} {name}")


def flags():
    for path, command in commands():
        yield path
        for param in command.params:
            if isinstance(param, click.Option):
                yield from (
                    f"{path} {flag}" + " VALUE" * (not param.is_flag)
                    for flag in param.opts + param.secondary_opts
                )


def json_fields(path, value):
    if isinstance(value, list):
        for item in value:
            yield from json_fields(f"{path}[]", item)
    elif isinstance(value, dict) and not path.endswith(FREE_FORM):
        for name, item in value.items():
            yield f"{path}.{name}"
            yield from json_fields(f"{path}.{name}", item)


def outputs(rig, cli):
    rig.resource("db", concurrency=1)
    rig.app.schedule("s", rig.job.prepare(), every="400d")
    rig.declare_schedules()
    rig.kill(rig.add(id="failed"))
    task = rig.add(id="t")
    rig.kill(task)
    task.retry("note")
    rig.write(claim := rig.one(), StoreResult("key", 'kind step\nname "plan"', b""))
    rig.defer(claim, approval=1)
    rig.app.command.using(id="command").enqueue(["true"])
    rig.app._registry.handlers["rtq.command"] = rig.app._registry.handlers["job"]
    rig.join()
    claim = rig.one()
    rig.update(claim, "output", b"hi", 2)
    rig.end(claim, Report("completed", b""))
    for line in (
        *("breaker open llm --for 1h", "breaker list", "status", "workers", "events", "schedules"),
        *("doctor", "show t", "why t", "logs command", "retry failed --dry-run", "pause q"),
        *("resources", "handlers"),
    ):
        words = line.split()
        title = " ".join(words[: 1 + (words[0] == "breaker")])
        yield from json_fields(f"json {title}: ", json.loads(cli(*words, "--json").stdout))
    for verb in ("show", "why", "wait"):
        printed = cli(verb, "--run", "command", "--json").stdout
        yield from json_fields(f"json {verb} --run: ", json.loads(printed))
    for line in ("stream command", "send t go"):
        printed = cli(*line.split(), "--json").stdout.splitlines()[0]
        yield from json_fields(f"json {line.split()[0]}: ", json.loads(printed))
    top = json.loads(cli("top", "--interval", 0, "--json").stdout)
    yield from json_fields("json top: ", {"per_second": top["per_second"], "recent_failures": []})
    yield from json_fields(
        "json submit: ", json.loads(cli("submit", "job", "--dry-run", "--json").stdout)
    )
    yield from json_fields(
        "webhook: ", message.compose(rig.run(fleet.events(None, 99)), "default", 0)
    )
    yield from (f"webhook kind {kind}" for kind in message.NOTABLE)
    for family in rtq.App().collector().collect():
        for sample in family.samples:
            yield f"metric {sample.name}{{{','.join(sample.labels)}}} {family.type}"


def without_position(line):
    """That of `**options` moves with each new keyword, and no program can depend on it."""
    return re.sub(r"var_keyword \d+", "var_keyword", line)


def test_the_public_surface_is_as_promised(real_rig, cli, tmp_path):
    found = {*python_names(), *extras(), *flags(), *outputs(real_rig, cli)}
    found |= {f"plan field {name}" for name in FIELDS}
    found |= {f"plan top-level field {name}" for name in PLAN_FIELDS}
    found |= {f"url option {name}" for name in address._OPTIONS}
    found |= {f"url scheme {name}" for name in address._SCHEMES}
    pinned = set(PINNED.read_text().splitlines())
    as_pinned = {without_position(line): line for line in pinned}
    found = {as_pinned.get(without_position(line), line) for line in found}
    (tmp_path / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(found)))
    assert pinned - found == set(), "this would break users' programs"
    assert found - pinned == set(), f"to promise these for good, copy {tmp_path}/surface.txt"


@pytest.mark.slow
@pytest.mark.whole
@pytest.mark.parametrize("path", SLOW_MODULES)
def test_an_adapters_surface_is_as_promised(path):
    found = sorted(map(without_position, names_in(path)))
    assert found == sorted(map(without_position, pinned_for(path)))
