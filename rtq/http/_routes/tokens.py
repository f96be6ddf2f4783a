"""The route by which a back end in another language gets what `rtq.http.token` makes."""

from __future__ import annotations

from datetime import datetime

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from rtq._core import units
from rtq._operator.changing.single_task import InvalidField, naming
from rtq._operator.tasks import sequences
from rtq.http import _minting
from rtq.http._caller import KeyHolder
from rtq.http._json import Body, described, reply
from rtq.http._permits import Kind, Permit, Right

router = APIRouter(prefix="/tokens", tags=["tokens"])

_KINDS: tuple[Kind, ...] = ("task", "run", "sequence")


class NewToken(BaseModel, extra="forbid"):
    """Give one of task, run and sequence."""

    task: str | None = None
    run: str | None = None
    sequence: str | None = None
    allow: list[Right] = Field(["read"], min_length=1, description="By default, only read.")
    ttl: str | float = Field("15m", description="Such as 15m, the default, or a number of seconds.")
    signal: str | None = Field(None, description="The only signal that it may send.")


class Token(BaseModel):
    token: str
    expires_at: datetime


def _permit(new: NewToken, expiry: int) -> Permit:
    kinds = [kind for kind in _KINDS if getattr(new, kind) is not None]
    if len(kinds) != 1:
        field = kinds[-1] if kinds else "task"
        raise InvalidField(field, "a token has one subject; give one of task, run and sequence")
    (kind,) = kinds
    with naming(kind):
        id = (sequences.check_key if kind == "sequence" else units.name)(kind, getattr(new, kind))
    with naming("signal"):
        signal = None if new.signal is None else units.name("signal", new.signal)
    if signal and new.allow != ["send"]:
        raise InvalidField("allow", 'with signal, allow must be ["send"]')
    return Permit(kind, id, _minting.rights(new.allow), expiry, signal)


@router.post("", status_code=201, response_model=Token, openapi_extra=described(NewToken))
async def create_token(caller: KeyHolder, request: Request) -> Response:
    """Make a token with which a browser or a webhook reaches one task, run or sequence."""
    new, service = await (await Body.of(request)).model(NewToken), caller.service
    with naming("ttl"):
        expiry = _minting.expiry(new.ttl)
    permit = await caller.run(_minting.bound(_permit(new, expiry), service.client.namespace))
    token = {"token": service.keys.sign(permit), "expires_at": units.from_ms(1000 * expiry)}
    return reply(token, 201)
