"""The web console, as an ASGI app. It needs the extra `web`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rtq._api.app import App
from rtq._core import extras, units
from rtq._core.errors import InvalidInput

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from rtq.web._login import Authenticate

__all__ = ["create"]

extras.require("web", "starlette", "jinja2", "uvicorn")


def create(
    app: App,
    *,
    authenticate: Authenticate | None = None,
    token: str | None = None,
    hosts: Iterable[str] = (),
    read_only: bool = False,
) -> ASGIApp:
    """The console of an app's namespace, to serve as it is or to mount under any prefix.

    Choose how people get in. `authenticate` takes each `starlette.requests.Request`, and may be
    async. It returns the person's name, which their actions record; or None to refuse them; or a
    response, such as a redirect to your login. With `token`, a link with `?token=` lets them in.

    `hosts` are the names by which it is reached besides loopback's, such as "ops.example.com" or
    "*.example.com". With `read_only`, every change is refused.
    """
    from rtq.web._console import Console
    from rtq.web._guard import Guard, Hosts
    from rtq.web._login import HostLogin, TokenLogin
    from rtq.web._routes import router

    if not isinstance(app, App):
        raise units.refuse("app", "an rtq.App", app)
    if (authenticate is None) == (token is None):
        raise InvalidInput(
            "the console shows and changes every task, so choose who gets in: pass either "
            "authenticate=, a function from a request to the person's name or None, or token="
        )
    login = TokenLogin(token) if authenticate is None else HostLogin(authenticate)
    console = Console(app, read_only=bool(read_only))
    return Guard(router(console), Hosts(hosts), login, read_only=console.read_only)
