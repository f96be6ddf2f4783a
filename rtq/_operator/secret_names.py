"""Deciding from a name, such as `deploy_key`, whether the value under it is a secret.

A name is split into words, so `author` is not `auth` and `monkey` is not `key`. Where a name could
be either, it counts as a secret, because a leak costs more than a hidden value does.
"""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import pairwise


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONGEST_NAME = 100

_SECRET_ANYWHERE = _words(
    "password passwords passwd passphrase passcode secret secrets credential credentials creds"
)
_SECRET_AT_THE_END = _words("auth authorization bearer cookie cookies cvc cvv jwt otp pwd totp")
_SECRET_KINDS = _words(
    "access account admin api app auth bearer bot client db deploy encryption license master oauth"
    " private refresh secret session signing smtp ssh"
)
"""One of these before `key`, `token` or `pass` names a secret, as in `api_key` or `apikey`."""
_RUN_TOGETHER = re.compile(
    rf"(?:{'|'.join(_SECRET_KINDS)})(?:key|token|pass)s?|.+(?:password|passwd|secret|apikey)"
)
_FORMATS = _words("b base bytes data header hex json pem plain raw str string text v value")
"""`api_key_hex` and `token_v2` are judged without their last word."""
_DESCRIPTIONS = _words(
    "arn at count days dir enabled expiry file id ids length limit name names path policy required"
    " seconds ttl type usage used version"
)
"""`secret_name` and `api_key_id` tell of a secret without holding it."""
_HARMLESS_KEYS = _words(
    "a any blob bucket business by cache column composite config correlation dedup dedupe"
    " deduplication dict document entity field file foreign group grouping hash hot id idempotency"
    " image index input issue item job join label lock lookup map message metric natural next"
    " object order output parent partition primary project public queue range record redis"
    " resource routing row s search shard sort source step tag target task ticket translation"
    " unique"
)
_HARMLESS_TOKENS = _words(
    "bos continuation cursor end eos first idempotency last max next pad page pagination per start"
    " stop sync to unk"
)


def is_secret_name(name: str) -> bool:
    # Longer text is data that is used as a key, and would fill the cache.
    return len(name) <= _LONGEST_NAME and _is_secret(name)


@lru_cache(maxsize=4096)
def _is_secret(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    while len(words) > 1 and words[-1] in _FORMATS:
        words.pop()
    if not words or words[-1] in _DESCRIPTIONS:
        return False
    if any(word in _SECRET_ANYWHERE or _RUN_TOGETHER.fullmatch(word) for word in words):
        return True
    if any(_RUN_TOGETHER.fullmatch(first + second) for first, second in pairwise(words)):
        return True
    last, before = words[-1], words[-2] if len(words) > 1 else None
    if last == "key":
        return before is not None and before not in _HARMLESS_KEYS
    if last == "token":
        return before not in _HARMLESS_TOKENS
    return last in _SECRET_AT_THE_END
