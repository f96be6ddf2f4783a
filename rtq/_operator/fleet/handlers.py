"""The handlers that workers have published, and who can run each now."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rtq._calls.options import as_written
from rtq._calls.published import HandlerInfo
from rtq._connections.ops import Op
from rtq._core.errors import InvalidInput
from rtq._core.text import quote, suggest
from rtq._operator.fleet import status
from rtq._operator.secrets import masked_schema
from rtq._store import fleet


@dataclass(frozen=True)
class PublishedHandler:
    name: str
    signature: str
    """Such as "triage(repo, depth=...)"."""
    doc: str
    schema: dict[str, Any]
    """The JSON Schema of an object that has each argument by its parameter's name."""
    queue: str
    options: dict[str, Any]
    """Those that it declares, as a plan would write them."""
    workers: int
    """How many live workers have it, and take its queue."""


def _signature(info: HandlerInfo) -> str:
    stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}
    words = (
        stars.get(kind, "") + name + ("" if required else "=...")
        for name, kind, required in info.parameters.listed
    )
    return f"{info.name}({', '.join(words)})"


def published() -> Op[list[PublishedHandler]]:
    """Sorted by name. A handler stays published after its last worker has gone."""
    live = yield from status.workers()
    return [
        PublishedHandler(
            name=info.name,
            signature=_signature(info),
            doc=info.doc,
            schema=masked_schema(info.schema),
            queue=info.queue,
            options=as_written(info.options),
            workers=sum(info.name in each.handlers and info.queue in each.queues for each in live),
        )
        for info in (yield from fleet.handlers())
    ]


def named(name: str) -> Op[PublishedHandler]:
    found = {each.name: each for each in (yield from published())}
    if name not in found:
        raise InvalidInput(
            f"no worker has published a handler named {quote(name)}{suggest(name, found)}"
        )
    return found[name]
