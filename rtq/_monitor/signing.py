"""Signing notifications, as https://www.standardwebhooks.com says."""

from __future__ import annotations

import base64
import hashlib
import hmac
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from rtq._core.errors import Misconfigured

_MIN_BYTES = 24


def _decoded(secret: str) -> bytes:
    with suppress(ValueError):
        # Secrets are often handed out without their padding.
        encoded = secret.removeprefix("whsec_").rstrip("=")
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        if len(key) >= _MIN_BYTES:
            return key
    raise Misconfigured(
        f"$RTQ_WEBHOOK_SECRET must be at least {_MIN_BYTES} random bytes in base64; "
        "make one with `echo whsec_$(openssl rand -base64 32)`"
    )


def secrets() -> list[bytes]:
    """Those in $RTQ_WEBHOOK_SECRET. With several, a receiver may know any one of them."""
    return [*map(_decoded, os.environ.get("RTQ_WEBHOOK_SECRET", "").replace(",", " ").split())]


def headers(keys: Sequence[bytes], body: bytes) -> dict[str, str]:
    """The id follows from the body, so each try at one message has the same id."""
    if not keys:
        return {}
    id, now = f"msg_{hashlib.sha256(body).hexdigest()[:32]}", str(int(time.time()))
    digests = (hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256") for key in keys)
    signatures = " ".join(f"v1,{base64.b64encode(each).decode()}" for each in digests)
    return {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": signatures}
