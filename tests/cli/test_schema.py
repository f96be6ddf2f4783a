"""`rtq submit --schema` agrees with the reader of plans."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from rtq._plans import schema
from rtq._plans.entries import FIELDS
from rtq._plans.plan import Plan
from tests.cli.test_plans import ENTRIES
from tests.mcp_server.test_bounds import LOOSER, TIGHTER
from tests.support.processes import ROOT

TASK = {"handler": "job"}
GOOD = [
    TASK,
    ENTRIES,
    {"tasks": {"a": TASK, "b": {"command": ["sleep", 1], "env": {"N": 1}, "after": "a"}}},
    {"id": "p", "budget": "2.5", "defaults": {"cwd": "/"}, "tasks": [TASK | {"name": "a"}]},
    TASK | {"needs": "llm", "priority": -1, "on_parent_failure": "run", "kwargs": {"a": None}},
    TASK | LOOSER | {"max_backoff": "1h"},
    TASK | TIGHTER,
    yaml.safe_load((ROOT / "examples/pipeline/plan.yaml").read_text()),
    yaml.safe_load(
        re.search(r"```yaml\n(.*?)```", (ROOT / "docs/reference/plans.md").read_text(), re.S)[1]
    ),
]
BAD = [
    [],
    {"tasks": []},
    {"tasks": [TASK], "name": "p"},
    {"tasks": [TASK], "defaults": {"id": "a"}},
    [{"name": "a"}],
    [TASK | {"command": ["true"]}],
    [{"command": "echo hi"}],
    *([TASK | {field: [{}]}] for field in FIELDS if field != "args"),
    [TASK | {"args": {}}],
    [TASK | {"retries": 3}],
    [TASK | {"priority": 1.5}],
    [TASK | {"on_parent_failure": "skip"}],
]


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(schema.document())


def verdicts(validator, plan):
    return validator.is_valid(plan), not Plan(json.dumps(plan).encode(), "plan.json").problems


def test_it_is_printed_with_no_server(run_cli):
    printed = json.loads(run_cli("submit", "--schema").stdout)
    Draft202012Validator.check_schema(printed)
    assert printed == schema.document()


def test_every_field_has_a_type_and_a_meaning():
    for name, field in schema.task()["properties"].items():
        assert field["description"], name
        assert field.keys() & {"type", "enum", "anyOf"}, name


@pytest.mark.parametrize("plan", GOOD)
def test_both_accept(validator, plan):
    assert verdicts(validator, plan) == (True, True)


@pytest.mark.parametrize("plan", BAD, ids=json.dumps)
def test_both_refuse(validator, plan):
    assert verdicts(validator, plan) == (False, False)
