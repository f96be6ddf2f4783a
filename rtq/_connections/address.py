"""Parsing a Redis URL.

No error quotes the URL, because any part of a mistyped URL may be the password. The options have
redis-py's names and meanings; docs/contributing/architecture.md says why redis-py's parser is not
used.
"""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from rtq._connections.login import Login
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.text import suggest

DEFAULT_URL = "redis://127.0.0.1:6379/0"

Node: TypeAlias = tuple[str, int]

# Each scheme's kind of server, and whether it uses TLS.
_SCHEMES = {
    f"{name}{'s' * tls}{suffix}": (suffix[1:] or "single", tls)
    for name in ("redis", "valkey")
    for suffix in ("", "+sentinel", "+cluster")
    for tls in (False, True)
} | {"unix": ("unix", False)}
_TLS_OPTIONS = (
    *("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"),
    *("ssl_cert_reqs", "ssl_check_hostname"),
)
_LOGIN_OPTIONS = ("username", "password", "password_file", "credential_provider")
_SENTINEL_OPTIONS = tuple(f"sentinel_{option}" for option in _LOGIN_OPTIONS)
_USED_OPTIONS = (
    *_TLS_OPTIONS,
    *("db", *_LOGIN_OPTIONS, *_SENTINEL_OPTIONS),
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "health_check_interval"),
    *("client_name", "wait_replicas"),
)
_YES = ("true", "t", "yes", "y", "on", "1")
_NO = ("false", "f", "no", "n", "off", "0")
# redis-py has these options, but rtq has only one behaviour for each. The table gives the values
# that match that behaviour, and the words for an error about any other value.
_FIXED_OPTIONS = {
    "protocol": (("2",), "always speaks protocol 2"),
    "encoding": (("utf-8", "utf8", "utf_8"), "always stores text as UTF-8"),
    "decode_responses": (_YES, "always decodes what it reads"),
    "retry_on_timeout": (_YES, "always retries a call that times out"),
    "max_connections": ((), "needs a connection for each event loop and each thread in a call"),
}
_OPTIONS = (*_USED_OPTIONS, *_FIXED_OPTIONS)
_OTHERS_OPTIONS = {"virtual_host": "db", "database": "db", "user": "username"}
_SENTINEL_FORM = "redis+sentinel://host1:26379,host2:26379/service"
_ENCODE = "percent-encode any / ? # @ or % in the password"


class Tls(NamedTuple):
    verify: bool
    check_hostname: bool
    ca_certs: str
    certfile: str
    keyfile: str


@dataclass(frozen=True, repr=False)
class Address:
    kind: str
    """single, unix, sentinel or cluster"""
    hosts: list[Node]
    path: str
    """The socket's path, or the name of the service that Sentinel watches."""
    db: int
    login: Login
    sentinel_login: Login
    tls: Tls | None
    timeout: float
    connect_timeout: float | None
    keepalive: bool
    max_idle: float | None
    """For how many seconds an idle connection is trusted: the URL's `health_check_interval`."""
    client_name: str
    wait_replicas: int | None
    """None means one replica if the primary has any, and no error if it does not confirm."""

    def __str__(self) -> str:
        hosts = ",".join(f"[{h}]:{p}" if ":" in h else f"{h}:{p}" for h, p in self.hosts)
        place = "/".join(filter(None, [hosts, self.path]))
        return place + (f" (database {self.db})" if self.db else "")

    def scrub(self, message: str) -> str:
        for secret in filter(None, (self.login.password, self.sentinel_login.password)):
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


def _scheme(url: object) -> tuple[str, str]:
    """The scheme, and what follows it."""
    scheme, _, rest = url.strip().partition("://") if isinstance(url, str) else ("", "", "")
    scheme = scheme.lower()
    if scheme in _SCHEMES:
        return scheme, rest
    if scheme.startswith(("'", '"')):
        raise _bad("begins with a quotation mark; remove the marks around it")
    if rest and scheme.endswith("sentinel"):
        raise _bad(f"for Sentinel must look like {_SENTINEL_FORM}")
    raise _bad(
        "must begin with one of redis://, redis+sentinel://, redis+cluster:// or unix://; "
        "write rediss for TLS, or valkey and valkeys if you prefer"
    )


def _host(text: str, default_port: int) -> Node:
    if any(mark in text for mark in "${<"):
        raise _bad("has a variable or a placeholder where its host or port should be")
    if text.count(":") > 1 and not text.startswith("["):
        raise _bad(f"has a bad host or port; put an IPv6 address in [brackets], and {_ENCODE}")
    try:
        parts = urlsplit(f"//{text.strip()}")
        host = parts.hostname or "127.0.0.1"
        host.encode("idna")  # Refuses an empty or overlong label now, and not when connecting.
        return host, parts.port or default_port
    except ValueError:
        raise _bad(f"has a bad host or port; {_ENCODE}") from None


def _query(text: str) -> dict[str, str]:
    """The options. One with an empty value counts as absent, as it does for redis-py."""
    query: dict[str, str] = {}
    for option, value in parse_qsl(text, keep_blank_values=True):
        if option in ("ssl", "tls"):
            raise _bad(f"has the option {option}; remove it, and for TLS begin with rediss")
        if option not in _OPTIONS:
            hint = suggest(_OTHERS_OPTIONS.get(option, option), _USED_OPTIONS)
            hint = hint or f"; the options are {', '.join(_USED_OPTIONS)}"
            raise _bad(f"has an unknown option{hint}")
        if "\0" in value:
            raise _bad(f"has a null character in {option}")
        if value and query.setdefault(option, value) != value:
            raise _bad(f"gives {option} twice; keep one")
    for option, (true_values, habit) in _FIXED_OPTIONS.items():
        if option in query and query[option].lower() not in true_values:
            raise _bad(f"sets {option}, but rtq {habit}; remove that option")
    return query


def _flag(query: dict[str, str], option: str, *, default: bool) -> bool:
    if option not in query:
        return default
    if query[option].lower() not in (*_YES, *_NO):
        raise _bad(f"must give {option} as true or false")
    return query[option].lower() in _YES


def _seconds(query: dict[str, str], option: str) -> float | None:
    if option not in query:
        return None
    try:
        return units.positive_duration_ms(option, query[option]) / 1000
    except InvalidInput:
        raise _bad(f"must give {option} as a number of seconds above 0") from None


def _path(query: dict[str, str], option: str) -> str:
    """Absolute, because a handler may change the directory."""
    return os.path.abspath(query[option]) if option in query else ""


def _login(query: dict[str, str], prefix: str = "") -> Login:
    username, password, file, provider = (prefix + option for option in _LOGIN_OPTIONS)
    for one, other in (
        (password, file),
        *((each, provider) for each in (username, password, file)),
    ):
        if one in query and other in query:
            raise _bad(f"has both a {one} and a {other}; keep one")
    if provider not in query:
        return Login(query.get(username, ""), query.get(password, ""), _path(query, file))
    module, _, name = query[provider].partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise _bad(f"must give {provider} as MODULE:NAME, such as redis_login:provider")
    folder = ""
    with suppress(FileNotFoundError):  # The current folder has been deleted.
        folder = os.getcwd()
    return Login(provider=query[provider], folder=folder)


def _tls(query: dict[str, str], on: bool) -> Tls | None:
    if not on:
        if query.keys() & _TLS_OPTIONS:
            raise _bad("has ssl_ options, so it must begin with rediss")
        return None
    needed = query.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if needed not in ("required", "optional", "none"):
        raise _bad("must give ssl_cert_reqs as required, optional or none")
    verify = needed != "none"  # A server always sends a certificate, so optional means required.
    check_hostname = _flag(query, "ssl_check_hostname", default=verify)
    if check_hostname and not verify:
        raise _bad("sets ssl_check_hostname, but ssl_cert_reqs=none checks nothing; remove one")
    if "ssl_keyfile" in query and "ssl_certfile" not in query:
        raise _bad("has an ssl_keyfile, so it needs an ssl_certfile too")
    files = (_path(query, option) for option in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"))
    return Tls(verify, check_hostname, *files)


def _client_name(query: dict[str, str]) -> str:
    name = query.get("client_name", "")
    if not all("!" <= character <= "~" for character in name):  # Redis's own rule.
        raise _bad("must give client_name in printable ASCII, with no spaces")
    return name


def parse(url: object) -> Address:
    # `urlsplit` gets only one host at a time. Given the whole URL, it would drop tabs from the
    # password, refuse one that has a bracket, and quote it in errors.
    scheme, rest = _scheme(url)
    kind, tls = _SCHEMES[scheme]
    rest, _, query_text = rest.partition("?")
    authority, slash, path = rest.partition("/")
    if kind != "unix" and authority.endswith(":") and path.startswith("/"):
        raise _bad(f"holds several URLs; list the hosts in one, as in {_SENTINEL_FORM}")
    stray = "@" in path and (kind != "unix" or ":" in authority.rpartition("@")[2])
    if stray or "#" in rest + query_text or "@" in query_text:
        raise _bad(f"is ambiguous; {_ENCODE}")
    query = _query(query_text)
    userinfo, _, hosts_text = authority.rpartition("@")
    username, _, password = map(unquote, userinfo.partition(":"))
    for option, value in (("username", username), ("password", password)):
        if value and query.setdefault(option, value) != value:
            raise _bad(f"gives {option} twice; keep one")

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
    if kind != "sentinel" and query.keys() & _SENTINEL_OPTIONS:
        raise _bad(f"has sentinel_ options, so it must look like {_SENTINEL_FORM}")
    if query.get("health_check_interval") == "0":  # For redis-py too, this turns the check off.
        del query["health_check_interval"]
    replicas = query.get("wait_replicas")
    return Address(
        kind=kind,
        hosts=hosts,
        path=name,
        db=number,
        login=_login(query),
        sentinel_login=_login(query, "sentinel_"),
        tls=_tls(query, on=tls),
        timeout=_seconds(query, "socket_timeout") or 5.0,
        connect_timeout=_seconds(query, "socket_connect_timeout"),
        keepalive=_flag(query, "socket_keepalive", default=True),
        max_idle=_seconds(query, "health_check_interval"),
        client_name=_client_name(query),
        wait_replicas=None if replicas is None else _count("wait_replicas", replicas),
    )
