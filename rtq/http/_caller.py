"""Who makes a request, and what they may reach. Every route of /v1 takes a `Caller`."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from fastapi.security import APIKeyQuery, HTTPAuthorizationCredentials, HTTPBearer

from rtq._connections.ops import Op
from rtq._core.errors import Error, TaskNotFound
from rtq._operator.changing.changes import Intent
from rtq._operator.secrets import masked
from rtq._operator.tasks import identities
from rtq.http._grants import Grant, Kind, Right, Unauthorized
from rtq.http._service import Service

T = TypeVar("T")

_BEARER = HTTPBearer(scheme_name="bearer", description="The key, or a token.", auto_error=False)
_QUERY = APIKeyQuery(name="token", scheme_name="token", description="A token.", auto_error=False)


class NotAllowed(Error):
    """The token is sound, but not for this."""


@dataclass(frozen=True)
class Caller:
    service: Service
    grant: Grant | None
    """None for the holder of the key, who may do anything."""

    @property
    def by(self) -> str:
        """The name for a task's history."""
        return f"a {self.grant.kind}'s token through HTTP" if self.grant else "the key through HTTP"

    @property
    def seconds_left(self) -> float:
        return self.grant.exp - time.time() if self.grant and self.grant.exp else math.inf

    async def run(self, op: Op[T]) -> T:
        return await self.service.run(op)

    def shown(self, value: Any) -> Any:
        """A result or an emitted value. The key's holder is a program, which needs it exact."""
        return masked(value) if self.grant else value

    async def admit(
        self, right: Right, kind: Kind, id: str, signal: str | None = None
    ) -> Intent | None:
        """Raise unless the caller has this right over the subject that has the id now.

        Another subject may take the id at any moment. So pass the intent to a change, which then
        refuses a newer subject; and call this after a read, before anything is shown.
        """
        if not (grant := self.grant):
            return None
        if right not in grant.allow:
            raise NotAllowed(f"the token lacks the right {right!r}")
        if grant.signal not in (None, signal):
            raise NotAllowed(f"the token can only send the signal {grant.signal!r}")
        if (kind, id) == (grant.kind, grant.id):
            seen = await self._subject(grant)
        elif kind == "task" and grant.kind != "task":
            seen = await self._member(grant, id)
        else:
            raise _outside(grant)
        return Intent.at(seen.read_at) if seen else None

    async def _subject(self, grant: Grant) -> identities.Identity | None:
        if grant.kind == "sequence":  # A sequence needs no creating, so its key is all that it is.
            return None
        seen = await self.run(identities.read(grant.kind, grant.id))
        if seen.enqueued_at > grant.enqueued_by:
            raise TaskNotFound(
                f"the {grant.kind} {grant.id!r} was enqueued after this token was made, so the "
                "token is not for it"
            )
        return seen

    async def _member(self, grant: Grant, id: str) -> identities.Identity:
        try:
            task = await self.run(identities.read("task", id))
        except TaskNotFound:  # A token must not tell which other ids exist.
            raise _outside(grant) from None
        if grant.id != (task.run if grant.kind == "run" else task.sequence):
            raise _outside(grant)
        # A task of an earlier run with the same id may still be stored.
        if (run := await self._subject(grant)) and task.enqueued_at < run.enqueued_at:
            raise _outside(grant)
        return task


def _outside(grant: Grant) -> NotAllowed:
    return NotAllowed(f"the token is only for the {grant.kind} {grant.id!r}")


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def _with_token(service: Service, token: str) -> Caller:
    grant = service.keys.grant_of(token)
    if grant.namespace not in (None, service.client.namespace):
        raise Unauthorized("the token is for another namespace")
    return Caller(service, grant)


async def _anyone(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
    token: Annotated[str | None, Depends(_QUERY)],
) -> Caller:
    service = service_of(request)
    if token:  # It goes first, since a webhook's sender may add a header of its own.
        return _with_token(service, token)
    if not bearer:
        raise Unauthorized("send the key or a token, as the header `Authorization: Bearer ...`")
    if service.keys.includes(bearer.credentials):
        return Caller(service, None)
    return _with_token(service, bearer.credentials)


async def key_holder(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> Caller:
    caller = await _anyone(request, bearer, None if bearer else request.query_params.get("token"))
    if caller.grant:
        raise NotAllowed("this needs the API's key, and no token will do")
    return caller


Anyone = Annotated[Caller, Depends(_anyone)]
KeyHolder = Annotated[Caller, Depends(key_holder)]
