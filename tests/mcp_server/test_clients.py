"""What other clients need: schemas that they can read, and values that they cannot alter."""

import json

import jsonschema
import pytest

from tests.support.providers import gemini_at, mock_provider
from tests.support.waiting import until

LARGE = 1234567890123456789


def nodes(schema):
    yield schema
    below = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    below += [schema[key] for key in ("items", "additionalProperties") if key in schema]
    for each in below:
        yield from nodes(each)


def test_every_argument_has_a_type(either):
    for tool in either.tools.values():
        for node in nodes(tool.input_schema):
            assert "type" in node or "anyOf" in node, (tool.name, node)
            assert node.get("type") != "array" or node["items"]
            assert "$ref" not in node


def test_the_schema_of_a_plan_allows_any_kind_of_argument(plain):
    args = ["a", 1, 1.5, False, None, {"a": [[[[[1]]]]]}, [[1, None], []]]
    plan = {"tasks": [{"handler": "echo", "args": args, "kwargs": {"all": args}}]}
    jsonschema.validate({"plan": plan}, plain.tools["submit"].input_schema)


@pytest.mark.slow
def test_google_genai_reads_the_tools_and_keeps_their_descriptions(either):
    with mock_provider() as provider, gemini_at(provider.url) as client:
        provider.answers(200, {})
        config = {"tools": list(either.tools.values())}
        client.models.generate_content(model="m", contents="hello", config=config)
    tools = json.loads(provider.last_request)["tools"]
    declared = {each["name"]: each for tool in tools for each in tool["functionDeclarations"]}
    assert declared.keys() == either.tools.keys()
    for name, tool in either.tools.items():
        for argument, offered in tool.input_schema["properties"].items():
            read = declared[name]["parameters"]["properties"][argument]
            assert read.get("description") == offered.get("description")
            assert read.keys() & {"type", "anyOf", "any_of"}


def listener(assistant):
    return assistant.submit({"handler": "listen"})["tasks"][0]["id"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"value": "false"}, False),
        ({"value": False}, False),
        ({"value": "0"}, 0),
        ({"value": "null"}, None),
        ({}, None),
        ({"value": '"false"'}, "false"),
        ({"text": "false"}, "false"),
        ({"text": ""}, ""),
        ({"value": '{"a": [1.5, null], "b": null}'}, {"a": [1.5, None], "b": None}),
    ],
)
def test_a_signals_value_arrives_and_comes_back_as_it_was_meant(fleet, plain, arguments, expected):
    id = listener(plain)
    plain("send", id=id, name="go", **arguments)
    story = plain("wait", id=id)["untrusted"]
    assert repr(fleet.app.get(id).result()) == repr(story.get("result")) == repr(expected)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"value": "False"}, "to send words, use text"),
        ({"value": "NaN"}, "must be JSON"),
        ({"value": "1e999"}, "more digits than a float holds"),
        ({"value": 1234567890123456.78}, "give the whole value as a string"),
        ({"value": "[" * 100_000}, "nested more than 64 deep"),
        ({"value": "1", "text": "1"}, "give either value"),
        ({"value": {"id": [-LARGE]}}, "give the whole value as a string"),
    ],
)
def test_a_value_that_is_in_doubt_is_refused(plain, arguments, words):
    assert words in plain.refusal("send", id="anyone", name="go", **arguments)


def test_a_large_integer_travels_only_as_text(plain):
    plan = {"tasks": [{"handler": "echo", "args": [{"id": LARGE}]}]}
    assert "give the whole plan as a string" in plain.refusal("submit", plan=plan)
    echoed, sent = plain("submit", plan=json.dumps(plan))["tasks"][0]["id"], listener(plain)
    plain("send", id=sent, name="go", value=json.dumps({"id": LARGE}))
    for id in (echoed, sent):
        story = plain("wait", id=id)["untrusted"]
        assert (json.loads(story["result_json"]), "result" in story) == ({"id": LARGE}, False)


def test_a_wait_ends_before_the_typescript_client_gives_up(plain):
    limits, id = [], listener(plain)

    async def on_progress(waited, limit, words):
        limits.append(limit)

    waiting = plain.start("wait", on_progress, id=id, timeout=600)
    until(lambda: limits)
    plain("send", id=id, name="go")
    assert not waiting.result().is_error
    assert limits[0] == plain.tools["wait"].input_schema["properties"]["timeout"]["maximum"] == 50
