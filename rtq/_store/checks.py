"""The checks of `rtq doctor`: whether a server is safe for a queue, and what to change if not."""

from __future__ import annotations

from rtq._connections import migration, replicas
from rtq._connections.caller import require_rights
from rtq._connections.ops import Op, RawCommand, Script, pairs, text
from rtq._core.errors import (
    Error,
    ErrorReply,
    Forbidden,
    Misconfigured,
    RedisFull,
    Unavailable,
    WritesRefused,
)
from rtq._models.fleet import Finding

_SERVERLESS = "ElastiCache Serverless cannot, so choose a node-based cache there"


def _ask(*command: str) -> Op[object]:
    """The reply, or None if the server hides the command."""
    try:
        return (yield RawCommand(command))
    except (Forbidden, WritesRefused):
        return None
    except (Unavailable, Misconfigured):
        raise
    except Error:
        return None


def _settings() -> Op[dict[str, str]]:
    info = yield from _ask("INFO")
    lines = text(info).splitlines() if isinstance(info, bytes) else []
    found = dict(line.split(":", 1) for line in lines if ":" in line)
    found["online_replicas"] = str(replicas.count_online("\n".join(lines)))
    for name in ("maxmemory-policy", "appendonly", "appendfsync"):
        config = yield from _ask("CONFIG", "GET", name)
        if isinstance(config, list):
            found |= {key: text(value) for key, value in pairs(config).items()}
    return found


def _version(settings: dict[str, str]) -> tuple[str, str]:
    version = settings.get("redis_version")
    if not version:
        return (
            "unknown",
            "the server hides INFO; make sure that it is Redis 7.0 or later, or Valkey",
        )
    if int(version.split(".")[0]) < 7:
        return "error", f"Redis {version} is too old; upgrade to 7.0 or later"
    valkey = settings.get("valkey_version")
    return "ok", f"Valkey {valkey}" if valkey else f"Redis {version}"


def _eviction(settings: dict[str, str]) -> tuple[str, str]:
    policy = settings.get("maxmemory_policy") or settings.get("maxmemory-policy")
    if not policy:
        return (
            "unknown",
            f"the server hides its policy; set maxmemory-policy to noeviction. {_SERVERLESS}",
        )
    if policy == "noeviction":
        return "ok", "maxmemory-policy is noeviction"
    victims = "tasks" if policy.startswith("allkeys") else "heartbeats and breaker markers"
    return "warning", (
        f"maxmemory-policy is {policy}, which deletes {victims} when memory is short; "
        "set it to noeviction" + f". {_SERVERLESS}" * (policy == "volatile-lru")
    )


def _persistence(settings: dict[str, str]) -> tuple[str, str]:
    enabled = settings.get("aof_enabled") or settings.get("appendonly")
    has_replica, system = settings["online_replicas"] != "0", settings.get("os", "")
    if "MemoryDB" in system:
        return "ok", "MemoryDB keeps every write in its transaction log"
    if "ElastiCache" in system:
        if has_replica:
            return "ok", "ElastiCache has no append-only file, so a replica keeps the tasks"
        return "warning", (
            "ElastiCache has no append-only file, so losing this node loses its tasks; "
            "add a replica, and turn on Multi-AZ"
        )
    if not enabled:
        return "unknown", (
            "the server hides its persistence; make sure that appendonly is yes. If it has "
            "replicas, grant +info or set wait_replicas, so that enqueues wait for one"
        )
    if enabled in ("0", "no"):
        loss = "a restart loses every task since the last snapshot; set appendonly to yes"
        if "appendonly" in settings:
            return "warning", loss
        # A server that hides CONFIG may be a managed one, which has no such setting.
        if has_replica:
            return "unknown", f"{loss}, or make sure that the replica takes over by itself"
        return "warning", f"{loss}, or add a replica if the service has no such setting"
    fsync = settings.get("appendfsync")
    if fsync == "no":
        return "warning", "a power cut can lose many seconds of writes; set appendfsync to everysec"
    return "ok", "the append-only file is on" + (f", with appendfsync {fsync}" if fsync else "")


def _rights(prefix: str) -> Op[tuple[str, str]]:
    try:
        yield from require_rights()
    except Forbidden:
        return "error", f"the ACL refuses scripts; grant +@scripting ~{prefix}* &{prefix}*"
    except Misconfigured as error:
        return "error", str(error)
    if (yield Script("check_rights", ["SPUBLISH", "SSUBSCRIBE"])):
        return "warning", f"with no channel, workers must poll; grant +@pubsub &{prefix}*"
    return "ok", "the user may run all that rtq needs"


def _keys(prefix: str) -> Op[tuple[str, str]]:
    """Check that scripts may use keys that they did not declare, as most of rtq's keys are."""
    probe = "return redis.call('TYPE', ARGV[1])"
    try:
        yield RawCommand(("EVAL", probe, 1, f"{prefix}meta", f"{prefix}absent"))
    except (ErrorReply, Forbidden, WritesRefused) as error:
        if "undeclared key" not in str(error):
            return "unknown", "make sure that scripts may use keys that they do not declare"
        return "error", (
            "the server refuses keys that a script does not declare, as Dragonfly does; "
            "use Redis or Valkey"
        )
    return "ok", "scripts may use keys that they do not declare"


def try_writing(prefix: str) -> Op[None]:
    """Raise the error that a write would meet. Nothing changes, because the key never exists."""
    yield RawCommand(("DEL", f"{prefix}absent"))
    yield RawCommand(("SET", f"{prefix}absent", "", "XX"))  # Only this one is refused at maxmemory.


def _writes(prefix: str) -> Op[tuple[str, str]]:
    try:
        yield from try_writing(prefix)
    except WritesRefused as error:
        return "error", str(error)
    # Only a warning, because workers must still start and drain the queue.
    except RedisFull as error:
        return "warning", f"new tasks are refused: {error}"
    except (ErrorReply, Forbidden) as error:
        return "unknown", f"a write could not be tried: {error}"
    return "ok", "the server takes writes"


def examine(prefix: str) -> Op[list[Finding]]:
    """Check the server, changing nothing."""
    writes = yield from _writes(prefix)
    settings = yield from _settings()
    level, why = _version(settings)
    if level == "error":  # The other checks run Lua, which an old server cannot.
        return [Finding(check="version", level=level, message=why)]
    if writes[0] == "ok" and settings.get("role") == "slave":
        writes = "error", "the server is a replica, and will lose what it takes; use its primary"
    keys = yield from _keys(prefix)
    found = {
        "version": (level, why),
        "eviction": _eviction(settings),
        "persistence": _persistence(settings),
    }
    try:
        if keys[0] != "error":
            found["rights"] = yield from _rights(prefix)
            if found["rights"][0] != "error":
                found["format"] = yield from migration.check()
    except (RedisFull, WritesRefused):
        found["rights"] = "unknown", "rights cannot be checked while writes are refused"
    found |= {"keys": keys, "writes": writes}
    return [Finding(check=name, level=level, message=why) for name, (level, why) in found.items()]
