"""Making tokens."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from rtq._api import own_apps
from rtq._api.client import Client
from rtq._api.run import Run
from rtq._api.sequence import Sequence
from rtq._api.task import Task
from rtq._connections.ops import Op
from rtq._core import units
from rtq._core.errors import InvalidInput, TaskNotFound
from rtq._monitor import urls
from rtq._operator.tasks import identities, sequences
from rtq.http._permits import RIGHTS, ApiKeys, Kind, Permit, Right

_DEFAULT_URL = "http://127.0.0.1:9466"
_HANDLES = {"task": "app.get", "run": "app.get_run", "sequence": "app.sequence"}
# A token's expiry goes by the API's clock, which may be behind the clock that made it.
_STAMP_MARGIN_MS = 3600 * 1000


def rights(allow: object) -> list[Right]:
    listed = list(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else [allow]
    if not listed or any(each not in RIGHTS for each in listed):
        raise units.refuse("allow", f"a list of some of {', '.join(RIGHTS)}", allow)
    return [each for each in RIGHTS if each in listed]


def expiry(ttl: object) -> int:
    return math.ceil(time.time() + units.positive_duration_ms("ttl", ttl) / 1000)


def bound(permit: Permit, namespace: str) -> Op[Permit]:
    """The permit, for only the subject that has its id in this namespace now."""
    permit = permit._replace(namespace=namespace)
    if permit.kind == "sequence":
        lifetime_ms = round(1000 * ((permit.exp or 0) - time.time())) + _STAMP_MARGIN_MS
        return permit._replace(stamp=(yield from identities.stamp_token(permit.id, lifetime_ms)))
    found = yield from identities.read(permit.kind, permit.id)
    return permit._replace(enqueued_by=found.enqueued_at)


def url_prefix(permit: Permit, base_url: str | None, default: str = _DEFAULT_URL) -> str:
    """A callback's URL, up to its token."""
    given = base_url or os.environ.get("RTQ_API_URL", "").strip() or default
    root = urls.root_of("base_url" if base_url else "$RTQ_API_URL", given)
    id, signal = (quote(each or "", safe="") for each in (permit.id, permit.signal))
    return f"{root}v1/tasks/{id}/signals/{signal}?token="


def _subject(kind: Kind, given: object) -> tuple[str, Client]:
    """Its id, and the client of its app."""
    if isinstance(given, Sequence) and kind == "sequence":
        return given.key, given._client
    if (isinstance(given, Task) and kind == "task") or (isinstance(given, Run) and kind == "run"):
        return given.id, given._client
    id = (sequences.check_key if kind == "sequence" else units.name)(kind, given)
    return id, own_apps.client_for(id, _HANDLES[kind])


class UnsignedToken(NamedTuple):
    """A token whose arguments have been checked."""

    keys: ApiKeys
    permit: Permit
    client: Client

    @classmethod
    def of_token(
        cls, task: object, run: object, sequence: object, allow: object, ttl: object
    ) -> UnsignedToken:
        subjects: dict[Kind, object] = {"task": task, "run": run, "sequence": sequence}
        kinds = [kind for kind, given in subjects.items() if given is not None]
        if len(kinds) != 1:
            raise InvalidInput("a token has one subject; give one of task, run and sequence")
        keys, allowed, ends = ApiKeys(), rights(allow), expiry(ttl)
        id, client = _subject(kinds[0], subjects[kinds[0]])
        return cls(keys, Permit(kinds[0], id, allowed, ends), client)

    @classmethod
    def of_callback(cls, task: object, name: object, ttl: object) -> UnsignedToken:
        (id, client), signal = _subject("task", task), units.name("a signal's name", name)
        ends = None if ttl is None else expiry(ttl)
        return cls(ApiKeys(), Permit("task", id, ["send"], ends, signal), client)

    def _signing(self) -> Op[str]:
        permit = self.permit._replace(namespace=self.client.namespace)
        try:
            permit = yield from bound(permit, permit.namespace)
        except TaskNotFound:
            # A page's token then gets 404, as it would if its task had expired a moment later.
            # But a callback's URL would fail where nobody sees it.
            if permit.signal:
                raise
        return self.keys.sign(permit)

    def sign(self) -> str:
        return self.client.link.run(self._signing())

    async def asign(self) -> str:
        return await self.client.link.arun(self._signing())
