"""Which app an id belongs to, for a function that is given no app and no handle."""

from __future__ import annotations

import gc
import os
from functools import lru_cache
from typing import cast
from weakref import WeakValueDictionary

from rtq._api import current
from rtq._api.client import Client
from rtq._connections import address
from rtq._core.errors import InvalidInput

_clients = WeakValueDictionary[int, Client]()


def add(client: Client) -> None:
    _clients[id(client)] = client


@lru_cache(maxsize=1)
def _with_no_app(url: str, namespace: str) -> Client:
    return Client(url, namespace)


def _sole_client() -> Client | None:
    alive = filter(None, [each() for each in _clients.valuerefs()])
    # By the link, which a sandbox replaces. Apps that share a namespace count as one.
    by_place = {(str(each.link.address), each.link.namespace): each for each in alive}
    url, namespace = address.default_url(), address.default_namespace()
    if len(by_place) <= 1:
        return next(iter(by_place.values()), None) or _with_no_app(url, namespace)
    if os.environ.get("RTQ_URL") or os.environ.get("RTQ_NAMESPACE"):
        return by_place.get((str(address.parse(url)), namespace))
    return None


def client_for(id: str, instead: str) -> Client:
    """That of the running handler's app, or else of this process's app.

    In a process with no app, or with apps of several namespaces, $RTQ_URL and $RTQ_NAMESPACE say
    which. `instead` is how to get a handle, for the error if they do not.
    """
    if execution := current.find():
        return cast(Client, execution.host.app)
    if client := _sole_client():
        return client
    gc.collect()  # An app that is no longer used, such as an earlier test's, must not count.
    if client := _sole_client():
        return client
    raise InvalidInput(
        f"this process has apps of several namespaces, and {id!r} could belong to any; "
        f"pass a handle, such as {instead}({id!r})"
    )
