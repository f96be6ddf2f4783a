"""Addresses within the console, under whatever prefix it is mounted.

Ids go in the query string, since a path cannot carry every character that they may have.
"""

from __future__ import annotations

from urllib.parse import quote, urlencode

from starlette.requests import Request

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _prefix(request: Request) -> str:
    return str(request.scope.get("root_path", "")).rstrip("/")


def own_path(request: Request) -> str:
    """The request's path below the prefix."""
    path, prefix = str(request.scope["path"]), _prefix(request)
    return (path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path) or "/"


class Links:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.base = quote(_prefix(request))
        self.path = own_path(request)

    def to(self, path: str, /, **query: object) -> str:
        """A page's address. The query omits None and empty values, and repeats a list's name."""
        given = {name: value for name, value in query.items() if value not in (None, "", [], ())}
        # With two slashes at its start, an address would name another host.
        address = f"{self.base}/{quote(path.lstrip('/'))}"
        return f"{address}?{urlencode(given, doseq=True)}" if given else address

    def here(self, /, **changes: object) -> str:
        """This page, with some of its query replaced."""
        params = self._request.query_params
        return self.to(self.path, **{name: params.getlist(name) for name in params} | changes)

    def task(self, id: str) -> str:
        return self.to("/task", id=id)

    def run(self, id: str) -> str:
        return self.to("/run", id=id)

    def tasks(self, **filters: object) -> str:
        return self.to("/tasks", **filters)
