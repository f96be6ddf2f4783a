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
from rtq.http._permits import Kind, Permit, Right, Unauthorized
from rtq.http._service import Service

T = TypeVar("T")

_BEARER = HTTPBearer(scheme_name="bearer", description="The key, or a token.", auto_error=False)
_QUERY = APIKeyQuery(name="token", scheme_name="token", description="A token.", auto_error=False)


class NotAllowed(Error):
    """The token is sound, but not for this."""


@dataclass(frozen=True)
class Caller:
    service: Service
    permit: Permit | None
    """None for the holder of the key, who may do anything."""

    @property
    def by(self) -> str:
        """The name for a task's history."""
        return (
            f"a {self.permit.kind}'s token through HTTP" if self.permit else "the key through HTTP"
        )

    @property
    def seconds_left(self) -> float:
        return self.permit.exp - time.time() if self.permit and self.permit.exp else math.inf

    async def run(self, op: Op[T]) -> T:
        return await self.service.run(op)

    def shown(self, value: Any) -> Any:
        """A result or an emitted value. The key's holder is a program, which needs it exact."""
        return masked(value) if self.permit else value

    async def admit(
        self, right: Right, kind: Kind, id: str, signal: str | None = None
    ) -> Intent | None:
        """Raise unless the caller has this right over the subject that has the id now.

        Another subject may take the id at any moment. So pass the intent to a change, which then
        refuses a newer subject; and call this after a read, before anything is shown.
        """
        if not (permit := self.permit):
            return None
        if right not in permit.allow:
            raise NotAllowed(f"the token lacks the right {right!r}")
        if permit.signal not in (None, signal):
            raise NotAllowed(f"the token can only send the signal {permit.signal!r}")
        if (kind, id) == (permit.kind, permit.id):
            seen = await self._subject(permit)
        elif kind == "task" and permit.kind != "task":
            seen = await self._member(permit, id)
        else:
            raise _outside(permit)
        return Intent.at(seen.read_at)

    async def _subject(self, permit: Permit) -> identities.Identity:
        seen = await self.run(identities.read(permit.kind, permit.id))
        if permit.kind == "sequence":
            if seen.stamp != permit.stamp:
                raise TaskNotFound(
                    f"the sequence {permit.id!r} was deleted after this token was made"
                )
        elif seen.enqueued_at > permit.enqueued_by:
            raise TaskNotFound(
                f"the {permit.kind} {permit.id!r} was enqueued after this token was made, so the "
                "token is not for it"
            )
        return seen

    async def _member(self, permit: Permit, id: str) -> identities.Identity:
        try:
            task = await self.run(identities.read("task", id))
        except TaskNotFound:  # A token must not tell which other ids exist.
            raise _outside(permit) from None
        if permit.id != (task.run if permit.kind == "run" else task.sequence):
            raise _outside(permit)
        # A task of an earlier run with the same id may still be stored.
        if task.enqueued_at < (await self._subject(permit)).enqueued_at:
            raise _outside(permit)
        return task


def _outside(permit: Permit) -> NotAllowed:
    return NotAllowed(f"the token is only for the {permit.kind} {permit.id!r}")


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def _with_token(service: Service, token: str) -> Caller:
    permit = service.keys.permit_of(token)
    if permit.namespace != service.client.namespace:
        raise Unauthorized("the token is for another namespace")
    return Caller(service, permit)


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
    if caller.permit:
        raise NotAllowed("this needs the API's key, and no token will do")
    return caller


Anyone = Annotated[Caller, Depends(_anyone)]
KeyHolder = Annotated[Caller, Depends(key_holder)]
