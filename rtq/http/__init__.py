"""The HTTP API as an ASGI app, and its tokens for browsers and webhooks. Needs the extra `http`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rtq._core import extras, units

extras.require("http", "fastapi", "jwt", "uvicorn")

from rtq._api.app import App  # noqa: E402
from rtq._api.run import Run  # noqa: E402
from rtq._api.sequence import Sequence  # noqa: E402
from rtq._api.task import Task  # noqa: E402
from rtq.http._minting import UnsignedToken, url_prefix  # noqa: E402
from rtq.http._permits import Right  # noqa: E402

if TYPE_CHECKING:
    from starlette.types import ASGIApp

__all__ = ["acallback_url", "atoken", "callback_url", "create", "token"]


def create(app: App, *, origins: Iterable[str] = (), max_body: int | str = "1MiB") -> ASGIApp:
    """The API of an app's namespace, to serve as it is or to mount under any prefix.

    `origins` are the other sites whose pages may call it, such as "https://app.example.com".
    Raises `Misconfigured` unless $RTQ_API_KEY has a key of at least 32 characters.
    """
    from rtq.http._assembly import assemble  # A worker that only makes tokens needs no FastAPI.

    if not isinstance(app, App):
        raise units.refuse("app", "an rtq.App", app)
    return assemble(app, origins, units.size("max_body", max_body))


def token(
    *,
    task: Task[Any] | str | None = None,
    run: Run | str | None = None,
    sequence: Sequence | str | None = None,
    allow: Iterable[Right] = ("read",),
    ttl: units.Duration = "15m",
) -> str:
    """A token with which a browser reaches one task, run or sequence. It is signed with the key.

    `allow` lists its rights, of "read", "send", "answer" and "cancel". A run's or a sequence's
    token has them for each of its tasks too.

    It never reaches another namespace, or a later subject that takes the same id. To that end, this
    makes a call to Redis. An id is looked up in this process's app. If there are apps of several
    namespaces, pass a handle.
    """
    return UnsignedToken.of_token(task, run, sequence, allow, ttl).sign()


async def atoken(
    *,
    task: Task[Any] | str | None = None,
    run: Run | str | None = None,
    sequence: Sequence | str | None = None,
    allow: Iterable[Right] = ("read",),
    ttl: units.Duration = "15m",
) -> str:
    return await UnsignedToken.of_token(task, run, sequence, allow, ttl).asign()


def callback_url(
    task: Task[Any] | str,
    name: str,
    *,
    ttl: units.Duration | None = None,
    base_url: str | None = None,
) -> str:
    """A URL for a webhook. A POST to it sends the task the signal `name`, and can do nothing else.

    With no `ttl`, it works until the task finishes, and a replay gets the same URL. With one, make
    it inside the step that hands it out.

    `base_url` is where others reach the API. It falls back to $RTQ_API_URL, and then to
    http://127.0.0.1:9466.
    """
    unsigned = UnsignedToken.of_callback(task, name, ttl)
    return url_prefix(unsigned.permit, base_url) + unsigned.sign()


async def acallback_url(
    task: Task[Any] | str,
    name: str,
    *,
    ttl: units.Duration | None = None,
    base_url: str | None = None,
) -> str:
    unsigned = UnsignedToken.of_callback(task, name, ttl)
    return url_prefix(unsigned.permit, base_url) + await unsigned.asign()
