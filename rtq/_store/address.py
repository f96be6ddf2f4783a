"""Redis URLs. No message here quotes one, since any part of a mistyped URL may be the password."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.text import suggest

DEFAULT_URL = "redis://127.0.0.1:6379/0"

_SCHEMES = (
    "redis",
    "rediss",
    "unix",
    "redis+sentinel",
    "rediss+sentinel",
    "redis+cluster",
    "rediss+cluster",
)
_TLS_OPTIONS = (
    "ssl_ca_certs",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_cert_reqs",
    "ssl_check_hostname",
)
_OPTIONS = (
    *_TLS_OPTIONS,
    *("db", "username", "password", "sentinel_username", "sentinel_password"),
    *("socket_timeout", "wait_replicas"),
    # Meant for redis-py, and harmless: rtq makes these choices itself.
    *("protocol", "retry_on_timeout", "health_check_interval", "socket_connect_timeout"),
)
_ENCODE = "percent-encode any / ? # @ or % in the password"


@dataclass(frozen=True, repr=False)
class Address:
    kind: str
    """single, unix, sentinel or cluster"""
    hosts: list[tuple[str, int]]
    path: str
    """The socket's path, or the name of the service that Sentinel watches."""
    db: int
    login: dict[str, Any]
    sentinel_login: dict[str, Any]
    tls: dict[str, Any] | None
    timeout: float
    wait_replicas: int
    secrets: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        hosts = ",".join(f"[{h}]:{p}" if ":" in h else f"{h}:{p}" for h, p in self.hosts)
        place = "/".join(filter(None, [hosts, self.path]))
        return place + (f" (database {self.db})" if self.db else "")

    def scrub(self, message: str) -> str:
        for secret in self.secrets:
            message = message.replace(secret, "***")
        return message


def default_url() -> str:
    return os.environ.get("RTQ_URL") or DEFAULT_URL


def default_namespace() -> str:
    return os.environ.get("RTQ_NAMESPACE") or "default"


def _bad(problem: str) -> InvalidInput:
    return InvalidInput(f"the Redis URL {problem}")


def _count(what: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 6):
        raise _bad(f"has a {what} that is not a whole number")
    return int(text)


def _host(text: str, default_port: int) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        return parts.hostname or "127.0.0.1", parts.port or default_port
    except ValueError:
        raise _bad(f"has a bad host or port; {_ENCODE}") from None


def _query(text: str) -> dict[str, str]:
    query = dict(parse_qsl(text, keep_blank_values=True))
    for option in query:
        if option not in _OPTIONS:
            hint = suggest(option, _OPTIONS) or f"; the options are {', '.join(_OPTIONS[:12])}"
            raise _bad(f"has an unknown option{hint}")
    return query


def _tls(query: dict[str, str], on: bool) -> dict[str, Any] | None:
    given: dict[str, Any] = {option: query[option] for option in _TLS_OPTIONS if option in query}
    if not on:
        if given:
            raise _bad("has ssl_ options, so it must begin with rediss")
        return None
    needed = given.setdefault("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if needed not in ("required", "optional", "none"):
        raise _bad("must give ssl_cert_reqs as required, optional or none")
    check = given.get("ssl_check_hostname", "true").lower() not in ("false", "no", "0")
    return given | {"ssl_cert_reqs": needed, "ssl_check_hostname": check and needed != "none"}


def parse(url: object) -> Address:
    scheme, _, rest = url.strip().partition("://") if isinstance(url, str) else ("", "", "")
    if scheme not in _SCHEMES:
        raise _bad("must begin with one of " + ", ".join(f"{each}://" for each in _SCHEMES))
    rest, _, query_text = rest.partition("?")
    authority, slash, path = rest.partition("/")
    stray = "@" in path and (scheme != "unix" or ":" in authority.rpartition("@")[2])
    if stray or "#" in rest + query_text or "@" in query_text:
        raise _bad(f"is ambiguous; {_ENCODE}")
    query = _query(query_text)
    userinfo, _, hosts_text = authority.rpartition("@")
    username, _, password = map(unquote, userinfo.partition(":"))
    password = password or query.get("password", "")

    kind = "unix" if scheme == "unix" else scheme.partition("+")[2] or "single"
    port = 26379 if kind == "sentinel" else 6379
    hosts = [] if kind == "unix" else [_host(each, port) for each in hosts_text.split(",")]
    if kind == "unix":
        name, db = unquote(slash + path), ""
    else:
        name, _, db = path.partition("/") if kind == "sentinel" else ("", "", path)
    number = _count("database", query.get("db") or db.rstrip("/") or "0")
    if kind == "single" and len(hosts) > 1:
        raise _bad(
            "names several hosts, so it must begin with redis+sentinel:// or redis+cluster://"
        )
    if kind in ("sentinel", "unix") and not name:
        raise _bad("must look like redis+sentinel://host:26379/service or unix:///path/to/socket")
    if kind == "cluster" and number:
        raise _bad("names a database, but a cluster has only database 0")
    return Address(
        kind=kind,
        hosts=hosts,
        path=name,
        db=number,
        login={"username": username or query.get("username"), "password": password or None},
        sentinel_login={key: query.get(f"sentinel_{key}") for key in ("username", "password")},
        tls=_tls(query, on=scheme.startswith("rediss")),
        timeout=units.positive_duration_ms("socket_timeout", query.get("socket_timeout", 5)) / 1000,
        wait_replicas=_count("wait_replicas", query.get("wait_replicas", "0")),
        secrets=[secret for secret in (password, query.get("sentinel_password")) if secret],
    )
