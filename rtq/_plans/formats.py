"""Reading YAML, JSON and JSON Lines into nodes."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import yaml

from rtq._codec.json_input import Numeral, distinct_keys, number
from rtq._core.errors import InvalidInput
from rtq._plans.nodes import MERGE, Builder, Node, PlanError, TooLarge, check_task_items

MAX_BYTES = 10 * 1024 * 1024
_MAX_EXPANDED = 4 * MAX_BYTES
_NODE_WEIGHT = 16

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_JSON = json.JSONDecoder(parse_float=Numeral, parse_int=number, object_pairs_hook=distinct_keys)
_FENCED = re.compile(r"(\s*)```\w* *(\n.*\n) *```\s*", re.DOTALL)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise PlanError(0, "a plan can be 10 MiB at most; split it")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PlanError(line, "this is not valid UTF-8; save the file as UTF-8") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    fenced = _FENCED.fullmatch(text)  # A Markdown code fence, as a chat writes one.
    return fenced[1] + fenced[2] if fenced else text


def _json_problem(text: str, error: json.JSONDecodeError) -> PlanError:
    problem = error.msg
    if text.startswith(("//", "/*", "#"), error.pos):
        problem = "JSON takes no comments, though YAML does"
    elif text.startswith(("]", "}"), error.pos) and text[: error.pos].rstrip().endswith(","):
        problem = "remove the comma before this bracket"
    return PlanError(error.lineno, f"bad JSON at column {error.colno}: {problem}")


def _json(text: str) -> list[Node]:
    """Any number of JSON values. All the nodes of a value get the line on which it begins.

    If there is only one value, that line would say nothing, so its nodes get 0.
    """
    found: list[tuple[object, int]] = []
    line, start, end = 1, 0, 0
    while first := re.compile(r"\S").search(text, end):
        check_task_items(len(found))
        line, start = line + text.count("\n", start, first.start()), first.start()
        try:
            value, end = _JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _json_problem(text, error) from None
        except RecursionError:
            raise PlanError(line, "this is nested too deep") from None
        except InvalidInput as error:
            raise PlanError(0, str(error)) from None
        found.append((value, line))
    for value, _ in found:
        tasks = value.get("tasks") if isinstance(value, dict) else value
        check_task_items(len(tasks) if isinstance(tasks, list | dict) else 0)
    return [Node.of(value, line if len(found) > 1 else 0) for value, line in found]


def _yaml_scalar(event: Any, line: int) -> Node:
    """Unquoted scalars mean what they would in JSON. All else is text: no, 007, 1:30, a date."""
    text: str = event.value
    if event.style or event.tag:
        return Node(text, line, text)
    if _JSON_NUMBER.fullmatch(text):
        return Node(number(text), line, text)
    return Node(MERGE if text == "<<" else _WORDS.get(text.lower(), text), line, text)


def _yaml(text: str, loader: Any) -> list[Node]:
    builder, weight = Builder(), 0
    anchors: dict[str, tuple[Node, int]] = {}
    opened: list[tuple[str | None, int]] = []
    event: Any
    for event in yaml.parse(text, loader):
        line, before, anchor = event.start_mark.line + 1, weight, None
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise PlanError(line, "a plan takes no YAML tags; quote any value that begins with !")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise PlanError(
                    line, f"*{event.anchor} names no earlier anchor; quote it if it is text"
                )
            node, size = anchors[event.anchor]
            builder.add(node)
            weight += size
        elif isinstance(event, yaml.ScalarEvent):
            node, anchor = _yaml_scalar(event, line), event.anchor
            builder.add(node)
            weight += _NODE_WEIGHT + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            builder.open(Node([] if isinstance(event, yaml.SequenceStartEvent) else {}, line))
            opened.append((event.anchor, weight))
            weight += _NODE_WEIGHT
        elif isinstance(event, yaml.CollectionEndEvent):
            node, (anchor, before) = builder.close(), opened.pop()
        if anchor:
            anchors[anchor] = node, weight - before
        if weight > _MAX_EXPANDED:
            raise PlanError(line, "with its aliases expanded, the plan is too large")
    return [root for root in builder.roots if root.value is not None]


def _yaml_problem(text: str, error: yaml.YAMLError) -> PlanError:
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    if "'\\t'" in problem:
        problem = "a tab where YAML takes only spaces"
    elif "\N{NO-BREAK SPACE}" in text:
        problem += "; the file holds no-break spaces, so replace them with plain ones"
    return PlanError(line, f"bad YAML: {problem}")


def parse(data: bytes, filename: str) -> list[Node]:
    """The file's top-level values. Content tells the format, unless the name says JSON."""
    text, as_json = _decode(data), None
    named_json = PurePath(filename).suffix.lower() in (".json", ".jsonl", ".ndjson")
    if named_json or text.lstrip().startswith(("[", "{")):
        try:
            return _json(text)
        except PlanError as error:
            if named_json or isinstance(error, TooLarge):
                raise
            as_json = error
    if yaml.__with_libyaml__:  # It is far faster, but its errors are vaguer.
        with suppress(yaml.YAMLError):
            return _yaml(text, yaml.CSafeLoader)
    try:
        return _yaml(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise as_json or _yaml_problem(text, error) from None
