"""Ids for messages. LangGraph would give a message a new random id in each replay, so a stored
update that replaces or removes it would miss."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from langchain_core.messages import convert_to_messages
from langgraph.types import Command, Overwrite
from pydantic import BaseModel

from rtq._replay.digests import digest
from rtq.contrib._agent_calls import Caller
from rtq.contrib._agent_runs import RunIdentity


def with_ids(
    update: Any, channels: Mapping[str, Any], caller: Caller, run: RunIdentity, where: str
) -> Any:
    """`update` is a graph's input, or what a node has returned. `where` tells it from others."""
    task = caller.context._execution.require_record()
    owner = task["id"], task["enqueued_at"], str(run.label), where

    def of_messages(value: Any, *at: object) -> Any:
        if isinstance(value, Overwrite):
            return Overwrite(of_messages(value.value, *at))
        if not value or (isinstance(value, dict) and "content" not in value):
            return value
        messages = convert_to_messages(value if isinstance(value, list) else [value])
        for n, each in enumerate(messages):
            if each.id is None:
                id = uuid5(NAMESPACE_OID, digest(owner, at, n))
                messages[n] = each.model_copy(update={"id": str(id)})
        return messages

    def changes(fields: Mapping[str, Any], *at: object) -> dict[str, Any]:
        names = [name for name in fields if _merges_messages(channels.get(name))]
        return {name: of_messages(fields[name], *at, name) for name in names}

    def of_update(value: Any, *at: object) -> Any:
        if isinstance(value, Command):
            return dataclasses.replace(value, update=of_update(value.update, *at))
        if isinstance(value, list):
            return [of_update(each, *at, n) for n, each in enumerate(value)]
        if isinstance(value, dict):
            return value | changes(value, *at)
        if isinstance(value, BaseModel):
            return value.model_copy(update=changes(dict(value), *at))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
            return dataclasses.replace(value, **changes(fields, *at))
        return value

    return of_update(update)


def _merges_messages(channel: object) -> bool:
    """Is its reducer `add_messages`, or a variant of that?"""
    reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
    reducer = getattr(reducer, "func", reducer)
    return getattr(reducer, "__module__", None) == "langgraph.graph.message"
