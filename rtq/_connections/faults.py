"""Turning error replies and network failures into rtq's errors."""

from __future__ import annotations

import re
import ssl
from typing import Any

import hiredis

from rtq._connections.address import Address
from rtq._core.errors import (
    Error,
    ErrorReply,
    Forbidden,
    Misconfigured,
    RedisFull,
    Unavailable,
    WritesRefused,
)
from rtq._wording.phrases import command

CAUGHT = (OSError, hiredis.HiredisError, Misconfigured)
"""What connecting, or a round trip, can raise."""

_IS_REPLICA = "it is a read only replica; point the URL at the primary"
_REFUSALS = {
    "MISCONF": ("disk", "it cannot save to its disk; free some space, or see its log"),
    "NOREPLICAS": ("replicas", "it has fewer replicas than min-replicas-to-write; restore them"),
    "READONLY": ("read_only", _IS_REPLICA),
    "MASTERDOWN": ("read_only", _IS_REPLICA),
}
_TEMPORARY = {"ASK", "BUSY", "CLUSTERDOWN", "LOADING", "MOVED", "TRYAGAIN", "UNBLOCKED", *_REFUSALS}
_LOGIN = {"NOAUTH", "WRONGPASS"}
# The script engine may put "ERR" and a place in the script before a command's own error.
_CODE = re.compile(rf"(?:^|^ERR |: )-?({'|'.join({*_TEMPORARY, *_LOGIN, 'NOPERM', 'OOM'})}) ")
_ACL_WORDS = ("ACL failure", "user executing the script", "no permissions")
# Temporary errors that have no code of their own. The second is ElastiCache's.
_TEMPORARY_WORDS = re.compile("ERR (max number of clients|[A-Za-z ]*service is not available)")
_LOGIN_REFUSED_WORDS = re.compile("password|invalid|unknown command|NOPERM", re.IGNORECASE)
# What Redis 6 answers. It reads a script's first line, which holds its flags, as Lua.
_TOO_OLD_WORDS = re.compile(
    "user_script:1: unexpected symbol near '#'|wrong number of arguments for 'auth'"
)

# OpenSSL's reasons for refusing a certificate.
NAME_MISMATCH_CODES = (62, 64)
_SELF_SIGNED_CODE = 18
_UNKNOWN_CA_CODES = (2, 7, 19, 20, 21)
_OUT_OF_DATE_CODES = (9, 10)

_CHECK_URL = "check the URL (--url, $RTQ_URL)"


class NoConnection(TimeoutError):
    """Nothing accepted the TCP connection in time."""


class NoHandshake(TimeoutError):
    """The server accepted the connection, and did not answer the TLS handshake in time."""


def _code(failure: Exception) -> str | None:
    said = str(failure)
    if "write flag on readonly replica" in said:
        return "READONLY"
    return match[1] if (match := _CODE.search(said)) else None


def checked(reply: Any) -> Any:
    if isinstance(reply, Exception):
        raise reply
    return reply


def is_temporary(failure: Exception) -> bool:
    """Whether the same command may well succeed later, or on a new connection."""
    if isinstance(failure, hiredis.ReplyError):
        return _code(failure) in _TEMPORARY or bool(_TEMPORARY_WORDS.match(str(failure)))
    return isinstance(failure, Unavailable) or not isinstance(failure, Error)


def is_login_refused(failure: Exception) -> bool:
    return _code(failure) in _LOGIN


def login_failure(reply: Exception, password: bytes) -> Exception:
    """The failure to raise for an error reply to AUTH.

    Only a clear refusal is final. A managed server checks tokens with another service, and that
    service's own errors are temporary.
    """
    said = str(reply)
    if _TOO_OLD_WORDS.search(said):
        return reply
    if not is_temporary(reply) and (is_login_refused(reply) or _LOGIN_REFUSED_WORDS.search(said)):
        return hiredis.ReplyError("WRONGPASS refused")
    # A reply may repeat the password, whole or cut short.
    if password and password[:8].decode(errors="replace") in said:
        return Unavailable("the server could not check the login")
    if is_temporary(reply):
        return reply
    return Unavailable(f"the server could not check the login: {said}")


def need_new_connection(replies: list[Any]) -> bool:
    """Whether any reply suggests that a new connection would fare better."""
    failures = (reply for reply in replies if isinstance(reply, Exception))
    return any(is_temporary(each) or is_login_refused(each) for each in failures)


def translate(failure: Exception, address: Address, *, has_answered: bool) -> Error:
    """Turn a failure into one of rtq's errors. It makes a new one, since calls may share a failure.

    If the server `has_answered` before, the URL's scheme is right, so the error gives no advice on
    TLS.
    """
    if isinstance(failure, Misconfigured):
        return Misconfigured(*failure.args)
    if isinstance(failure, Unavailable):
        return Unavailable(f"cannot connect to Redis at {address}: {address.scrub(str(failure))}")
    if not isinstance(failure, hiredis.ReplyError):
        return _unreachable(failure, address, has_answered)
    code, said, redis = _code(failure), str(failure).removeprefix("ERR "), f"Redis at {address}"
    shown = address.scrub(said)
    if code == "NOAUTH" and address.login:
        # The connection did log in, so its token has expired. A new one logs in again.
        return Unavailable(f"{redis} no longer accepts the connection's login")
    if _TOO_OLD_WORDS.search(said):
        return Misconfigured(f"{redis} is too old; upgrade to Redis 7.0 or later, or Valkey")
    if code in _LOGIN:
        advice = "check the user and password" if address.login else "the URL has no password"
        return Misconfigured(f"{redis} refused the login; {advice}")
    if said.startswith(("DB index is out of range", "This instance has cluster support disabled")):
        return Misconfigured(f"{redis} answered: {shown}; {_CHECK_URL}")
    if code == "MOVED" and address.kind != "cluster":
        return Misconfigured(f"{redis} is a cluster; begin the URL with redis+cluster://")
    if code in _REFUSALS:
        cause, why = _REFUSALS[code]
        return WritesRefused(f"{redis} refuses writes ({code}): {why}", cause)
    if is_temporary(failure):
        return Unavailable(f"{redis} cannot serve rtq for now: {shown}")
    if code == "OOM":
        return RedisFull(
            f"{redis} is at maxmemory, and takes no new tasks; raise maxmemory, "
            f"or erase finished tasks with `{command('purge')}`"
        )
    if code == "NOPERM" or any(words in said for words in _ACL_WORDS):
        return Forbidden(
            f"the ACL at {address} refused rtq: {shown}; `{command('doctor')}` lists the rights"
        )
    return ErrorReply(f"{redis} answered: {shown}", said)


def _unreachable(failure: Exception, address: Address, has_answered: bool) -> Unavailable:
    why, advice = address.scrub(str(failure)).rstrip("."), _CHECK_URL
    if isinstance(failure, TimeoutError):
        why = "it did not answer in time"
    if isinstance(failure, ssl.SSLCertVerificationError):
        why, advice = _certificate_problem(failure, address)
    elif isinstance(failure, ConnectionRefusedError | FileNotFoundError):
        advice += ", or start a local server with `rtq dev`"
    elif not has_answered and address.kind != "unix":
        advice = _advice_on_tls(failure, address) or advice
    return Unavailable(f"cannot reach Redis at {address}: {why}; {advice}")


def _certificate_problem(error: ssl.SSLCertVerificationError, address: Address) -> tuple[str, str]:
    """What is wrong with the server's certificate, and what to do."""
    code, why = error.verify_code, f"its certificate was refused ({error.verify_message})"
    if code == _SELF_SIGNED_CODE:
        return "its certificate is self-signed", (
            "give that certificate as ssl_ca_certs, or set ssl_cert_reqs=none "
            "to encrypt without checking who the server is"
        )
    if code in _UNKNOWN_CA_CODES and address.tls and address.tls.ca_certs:
        return why, "the file in ssl_ca_certs does not hold the CA that signed it"
    if code in _UNKNOWN_CA_CODES:
        return why, (
            "give the certificate of the CA that signed it as ssl_ca_certs, or set "
            "ssl_cert_reqs=none to encrypt without checking who the server is"
        )
    if code in NAME_MISMATCH_CODES:
        return why, "use a host name that the certificate lists, or set ssl_check_hostname=false"
    if code in _OUT_OF_DATE_CODES:
        return why, "renew it, or correct this machine's clock"
    return why, "give the server a valid certificate"


def _advice_on_tls(failure: Exception, address: Address) -> str | None:
    """Advice, if the failure suggests that only one of the client and the server uses TLS."""
    reason = getattr(failure, "reason", None) or ""
    hung_up = isinstance(failure, ConnectionResetError | BrokenPipeError | ssl.SSLEOFError)
    if not address.tls:
        # Redis hangs up on plain text, some proxies send a TLS alert, and others stay silent.
        silent = isinstance(failure, TimeoutError) and not isinstance(failure, NoConnection)
        if hung_up or silent or isinstance(failure, hiredis.ProtocolError):
            return "if the port uses TLS, begin the URL with rediss in place of redis"
        return None
    if isinstance(failure, NoHandshake) or reason in (
        "WRONG_VERSION_NUMBER",
        "RECORD_LAYER_FAILURE",
    ):
        return "if the port does not use TLS, begin the URL with redis in place of rediss"
    if hung_up or "ALERT" in reason:
        if address.tls.certfile:
            return "check that the server trusts the client certificate in ssl_certfile"
        return "if the server requires a client certificate, give ssl_certfile and ssl_keyfile"
    return None
