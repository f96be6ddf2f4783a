"""A namespace as readable JSON. Bytes are stored as Latin-1 text."""

import json


def _text(value):
    if isinstance(value, list | tuple):
        return [_text(item) for item in value]
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _score(score):
    return int(score) if score.is_integer() else repr(score)


def dump(client, now_ms):
    """The commands that rebuild every key, and the namespace's time."""
    commands = []
    for key in sorted(client.keys()):
        match client.type(key):
            case b"string":
                commands.append(["SET", key, client.get(key)])
            case b"hash":
                commands.append(
                    ["HSET", key, *(x for pair in client.hgetall(key).items() for x in pair)]
                )
            case b"list":
                commands.append(["RPUSH", key, *client.lrange(key, 0, -1)])
            case b"set":
                commands.append(["SADD", key, *client.smembers(key)])
            case b"zset":
                scored = client.zrange(key, 0, -1, withscores=True, score_cast_func=float)
                commands.append(
                    ["ZADD", key, *(x for m, score in scored for x in (_score(score), m))]
                )
            case b"stream":
                for id, fields in client.xrange(key):
                    commands.append(
                        ["XADD", key, id, *(x for pair in fields.items() for x in pair)]
                    )
        if (ttl := client.pttl(key)) > 0:
            commands.append(["PEXPIRE", key, ttl])
    lines = ",\n".join(json.dumps(_text(command)) for command in commands)
    return f'{{"now_ms": {now_ms}, "commands": [\n{lines}\n]}}\n'


def load(client, text):
    """Rebuild the keys, with the namespace's clock set back to when they were dumped."""
    stored = json.loads(text)
    for name, *args in stored["commands"]:
        client.execute_command(name, *(str(arg).encode("latin-1") for arg in args))
    client.hset("rtq:{default}:meta", "clock_offset_ms", stored["now_ms"] - client.time()[0] * 1000)
