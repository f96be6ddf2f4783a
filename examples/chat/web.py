import hashlib
import secrets
from datetime import UTC, datetime

from agent import BOOKINGS, CREDITS, app, reply
from fastapi import Body, Cookie, Depends, FastAPI, Response
from fastapi.staticfiles import StaticFiles

import rtq.http

BOOKINGS.mkdir(exist_ok=True)
site = FastAPI()


def signed_in(response: Response, login: str = Cookie(default_factory=secrets.token_hex)) -> str:
    """Stands for your login. Each browser is a customer."""
    response.set_cookie("login", login, httponly=True, samesite="strict")
    return hashlib.sha256(login.encode()).hexdigest()[:16]


@site.get("/account")
def account(customer: str = Depends(signed_in)) -> dict:
    usage = app.usage(since=datetime.now(UTC).date().replace(day=1), tenant=customer)
    return {
        "chat": customer,
        "token": rtq.http.token(sequence=customer, allow=["read", "answer", "cancel"]),
        "credits": CREDITS - int(sum(row.spent for row in usage)),
        "bookings": [each.read_text() for each in sorted(BOOKINGS.glob(f"{customer}.*"))],
    }


@site.post("/messages")
def send(text: str = Body(embed=True, max_length=500), customer: str = Depends(signed_in)) -> None:
    reply.using(sequence=customer, tenant=customer, needs=[f"customer:{customer}"]).enqueue(text)


site.mount("/rtq", rtq.http.create(app))
site.mount("/", StaticFiles(directory="page", html=True))
