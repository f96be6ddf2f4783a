"""The routes by which a back end in another language gets tokens and callback URLs."""

from __future__ import annotations

from datetime import datetime

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from rtq._core import units
from rtq._operator.changing.single_task import InvalidField, naming
from rtq._operator.tasks import sequences
from rtq.http import _minting
from rtq.http._caller import Caller, KeyHolder
from rtq.http._json import Body, described, reply
from rtq.http._permits import Kind, Permit, Right

router = APIRouter(tags=["tokens"])

_KINDS: tuple[Kind, ...] = ("task", "run", "sequence")


class NewToken(BaseModel, extra="forbid"):
    """Give one of task, run and sequence."""

    task: str | None = None
    run: str | None = None
    sequence: str | None = None
    allow: list[Right] = Field(["read"], min_length=1, description="By default, only read.")
    ttl: str | float = Field("15m", description="Such as 15m, the default, or a number of seconds.")


class Token(BaseModel):
    token: str
    expires_at: datetime


class NewCallback(BaseModel, extra="forbid"):
    task: str
    name: str = Field(description="The signal's name.")
    ttl: str | float | None = Field(None, description="By default, until the task finishes.")


class Callback(BaseModel):
    url: str


def _permit(new: NewToken, expiry: int) -> Permit:
    kinds = [kind for kind in _KINDS if getattr(new, kind) is not None]
    if len(kinds) != 1:
        field = kinds[-1] if kinds else "task"
        raise InvalidField(field, "a token has one subject; give one of task, run and sequence")
    (kind,) = kinds
    with naming(kind):
        id = (sequences.check_key if kind == "sequence" else units.name)(kind, getattr(new, kind))
    return Permit(kind, id, _minting.rights(new.allow), expiry)


async def _signed(caller: Caller, permit: Permit) -> str:
    service = caller.service
    return service.keys.sign(await caller.run(_minting.bound(permit, service.client.namespace)))


@router.post("/tokens", status_code=201, response_model=Token, openapi_extra=described(NewToken))
async def create_token(caller: KeyHolder, request: Request) -> Response:
    """Make a token with which a browser reaches one task, run or sequence."""
    new = await (await Body.of(request)).model(NewToken)
    with naming("ttl"):
        expiry = _minting.expiry(new.ttl)
    token = await _signed(caller, _permit(new, expiry))
    return reply({"token": token, "expires_at": units.from_ms(1000 * expiry)}, 201)


@router.post(
    "/callbacks", status_code=201, response_model=Callback, openapi_extra=described(NewCallback)
)
async def create_callback(caller: KeyHolder, request: Request) -> Response:
    """Make a URL with which a webhook sends one signal to one task."""
    new = await (await Body.of(request)).model(NewCallback)
    for field in ("task", "name"):
        with naming(field):
            units.name(field, getattr(new, field))
    with naming("ttl"):
        expiry = None if new.ttl is None else _minting.expiry(new.ttl)
    permit = Permit("task", new.task, ["send"], expiry, new.name)
    here = request.url.replace(path=request.scope.get("root_path", ""), query="")
    url = _minting.url_prefix(permit, None, str(here)) + await _signed(caller, permit)
    return reply({"url": url}, 201)
