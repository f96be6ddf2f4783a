"""`rtq export`: a run as JSON, for `Sandbox.load`. rtq/_store/exports.py has each task's form."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from rtq._calls.calls import COMMAND
from rtq._calls.parameters import Parameters
from rtq._codec import trees
from rtq._connections.ops import Op, parse_lane
from rtq._core.errors import InvalidState
from rtq._core.version import VERSION
from rtq._operator.secret_names import is_secret_name
from rtq._operator.secrets import Masker, parameters_of
from rtq._store import exports, outline, runs, tasks
from rtq._store.exports import Exported

_TIES = ("run", "spawner", "origin", "accounts", "forgotten", "revive_with_spawner", "awaiting")
"""The fields that name or concern tasks which an export lacks, for a task outside its run."""
_NAMING = ("name", "call", "also")
"""The fields of a step that have its name or its key, as JSON. A handler that builds one from a
secret will build it from the stand-in when it replays."""
_HEADERS = re.compile(r"(?<=\theaders )[^\t]+")  # Among the options that `on_failure` has.


def export(id: str, *, with_secrets: bool) -> Op[bytes]:
    """The file's bytes. `id` is that of a run, or of any task in it."""
    asked = yield from tasks.infos([id])
    run = yield from runs.info(asked[0].run_id if asked else id)
    if sum(run.counts.values()) > exports.MAX_TASKS:
        raise _too_large(run.id)
    ids = [each.id for each in (yield from outline.members(run.id))] or [id]
    found = yield from _read_all(run.id, ids, [])
    if not found:
        raise (yield from tasks.why_absent(id))
    first_failed = min(found, key=lambda each: each["record"]["state"] != "failed")
    others = {other for task in found for other in exports.others_named_by(task)}.difference(ids)
    for task in (yield from _read_all(run.id, sorted(others), found)):
        task["record"] = {name: it for name, it in task["record"].items() if name not in _TIES}
        found.append(task | {"parents": []})
    found.sort(key=lambda each: int(each["record"]["serial"]))
    has_masks = False if with_secrets else (yield from _mask(found))
    document = {
        "rtq_export": exports.FORMAT,
        "release": VERSION,
        "task": id if asked else first_failed["record"]["id"],
        "has_masks": has_masks,
        "run": {"id": run.id, "spent": run.spent, "budget": run.budget},
        "tasks": found,
    }
    data = f"{json.dumps(document, indent=1)}\n".encode()
    if len(data) > exports.MAX_BYTES:
        raise _too_large(run.id)
    return data


def _too_large(run: str) -> InvalidState:
    limits = f"{exports.MAX_TASKS:,} tasks and 256 MiB"
    return InvalidState(f"run {run} is too large; an export holds at most {limits}")


def _read_all(run: str, ids: list[str], earlier: list[Exported]) -> Op[list[Exported]]:
    found, size = [], len(json.dumps(earlier))
    if len(earlier) + len(ids) > exports.MAX_TASKS:
        raise _too_large(run)
    for id in ids:
        if task := (yield from exports.read(id)):
            found.append(task)
            size += len(json.dumps(task))
        if size > exports.MAX_BYTES:
            raise _too_large(run)
    return found


def _mask(found: list[Exported]) -> Op[bool]:
    """Mask in place. Returns whether there was any secret."""
    handlers = [parse_lane(task["record"]["lane"])[2] for task in found]
    published, masker = (yield from parameters_of(handlers)), Masker()
    before = json.dumps(found)
    # A first pass, over a copy, collects the secrets, since any task may quote those of another.
    for copy, masks_quotes in ((json.loads(before), False), (found, True)):
        masking = _Masking(masker, masks_quotes=masks_quotes)
        for task, handler in zip(copy, handlers, strict=True):
            masking.task(task, published.parameters(handler))
    return json.dumps(found) != before


class _Masking:
    """One masker serves all the tasks, since a run passes its secrets from one to another."""

    def __init__(self, masker: Masker, *, masks_quotes: bool) -> None:
        self._masker, self._masks_quotes = masker, masks_quotes

    def task(self, task: Exported, parameters: Parameters) -> None:
        record = task["record"]
        if payload := task.get("payload", {}).get("value"):
            payload[:] = self._arguments(payload[0], payload[1], parameters)
        for part, name in _parts(task):
            if "value" in part:
                part["value"] = self._tree(part["value"], name)
            elif "text" in part:
                part["text"] = self._text(part["text"])
        if "headers" in record:
            record["headers"] = self._headers(record["headers"])
        if "on_failure" in record:
            record["on_failure"] = _HEADERS.sub(
                lambda it: self._headers(it[0]), record["on_failure"]
            )
        if "progress" in record:
            record["progress"] = self._text(record["progress"])
        for fields in (step["fields"] for step in task["steps"]):
            if fields["kind"] != "result":  # Its name is a task's id.
                fields |= {name: self._json(fields[name]) for name in _NAMING if name in fields}

    def _headers(self, encoded: str) -> str:
        return json.dumps(self._masker.headers(json.loads(encoded)))

    def _json(self, encoded: str) -> str:
        value = json.loads(encoded)
        shown = self._texts_in(value)
        return encoded if shown == value else json.dumps(shown)

    def _texts_in(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._texts_in(item) for name, item in value.items()}
        if isinstance(value, list):
            return [*map(self._texts_in, value)]
        return self._text(value) if isinstance(value, str) else value

    def _arguments(self, args: list[Any], kwargs: Any, parameters: Parameters) -> list[Any]:
        if parameters.handler == COMMAND:
            args, kwargs = self._masker.call(parameters, args, kwargs)
            return [self._texts_in(args), self._texts_in(kwargs)]
        named = [self._tree(each, parameters.name_at(at)) for at, each in enumerate(args)]
        if "$pairs" in kwargs:  # One of the names begins with "$".
            return [named, self._tree(kwargs, "")]
        # A parameter keeps its name even if a secret is the same word, or the call would not fit.
        return [named, {name: self._tree(each, name) for name, each in kwargs.items()}]

    def _tree(self, tree: trees.Tree, name: str) -> trees.Tree:
        return trees.masked(tree, is_secret_name, self._text, hides=is_secret_name(name))

    def _text(self, words: str, hides: bool = False) -> str:
        shown = str(self._masker.hide(words) if hides else self._masker.value(words))
        return (self._masker.words(shown) or "") if self._masks_quotes else shown


def _parts(task: Exported) -> Iterator[tuple[dict[str, Any], str]]:
    """Each stored value but the arguments, with the name that may mark it as a secret."""
    for name in ("result", "checkpoint", "sequence_state"):
        yield task.get(name, {}), ""
    for each in (*task["attempts"], *task["notes"]):
        yield each, ""
    for each in task["signals"]:
        yield each, each["fields"]["name"]
    for step in task["steps"]:
        fields = step["fields"]
        is_result = fields["kind"] == "step" and "ended_at" in fields and "failed" not in fields
        yield step, json.loads(fields["name"]) if is_result else fields.get("signal", "")
        yield step.get("about", {}), ""
