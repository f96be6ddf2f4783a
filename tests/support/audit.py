"""Checking a namespace's keys against each other."""

from collections import Counter

from rtq._store import actions, clock, work
from rtq._store.ops import Ask

FINISHED = {"completed", "failed", "cancelled"}
# What a namespace keeps when it has no tasks. None of these grows with the number of tasks.
LASTING = {
    *("meta", "metrics", "events", "labels:queue", "labels:resource", "paused", "unserved"),
    *("handlers", "resources", "resource_patterns", "schedules"),
}


def ask(link, *command):
    def op():
        return (yield Ask(command))

    def decoded(reply):
        if isinstance(reply, list):
            return [decoded(item) for item in reply]
        return reply.decode(errors="replace") if isinstance(reply, bytes) else reply

    return decoded(link.run(op()))


def keys(link, pattern="*"):
    return {key.removeprefix(link.prefix) for key in ask(link, "KEYS", link.prefix + pattern)}


def fields(link, key):
    flat = ask(link, "HGETALL", link.prefix + key)
    return dict(zip(flat[::2], flat[1::2], strict=True))


def members(link, key):
    return ask(link, "ZRANGE", link.prefix + key, "0", "-1")


def assert_consistent(link):
    """Each task is in exactly the one index that suits its state, and the counts match."""
    every = keys(link)

    def named(kind):
        return {key.partition(":")[2] for key in every if key.startswith(f"{kind}:")}

    records = {id: fields(link, f"task:{id}") for id in named("task")}
    places = [(e.split()[1], ix) for ix in named("index") for e in members(link, f"index:{ix}")]
    places += [(id, lane) for lane in named("lane") for id in members(link, f"lane:{lane}")]
    assert sorted(places) == sorted((id, r.get("index", r["lane"])) for id, r in records.items())
    for record in records.values():
        suitable = {
            "pending": {"blocked", "unapproved", "gated"},
            "ready": {None},
            "claimed": {"running"},
            "in_progress": {"running"},
        }.get(record["state"], {record["state"], "kept"})
        assert record.get("index") in ({"running"} if "revoked" in record else suitable), record

    counts = Counter(f"{r['lane'].split()[0]} {r['state']}" for r in records.values())
    assert {name: int(count) for name, count in fields(link, "counts").items()} == counts

    listed = fields(link, "lanes")
    assert listed.keys() == named("lane")
    whereabouts = [(lane, "") for r in named("route") for lane in members(link, f"route:{r}")]
    whereabouts += [(lane, b) for b in named("parked") for lane in members(link, f"parked:{b}")]
    assert sorted(whereabouts) == sorted(listed.items())

    running = {id: r for id, r in records.items() if r.get("index") == "running"}
    slots = {
        (n, id) for n in named("slots") for id in ask(link, "SMEMBERS", f"{link.prefix}slots:{n}")
    }
    assert slots == {(need, id) for id, r in running.items() for need in r["lane"].split()[3:]}
    assert named("heartbeat") <= running.keys()
    unfinished = {id: r for id, r in records.items() if r["state"] not in FINISHED}
    assert fields(link, "unique") == {
        r["unique"]: id for id, r in unfinished.items() if "unique" in r
    }


def assert_no_leak(link):
    """Cancel everything and let time pass: nothing of any task, worker or resource may remain."""
    link.run(actions.cancel([key.removeprefix("task:") for key in keys(link, "task:*")]))
    link.run(work.reap(0, 1e9))
    for _ in range(2):  # Reaping can start a breaker's memory anew.
        link.run(clock.advance(link.prefix, 400 * 86_400_000))
        while link.run(work.reap(2**50, 1e9)).next_in == 0:
            pass
        while link.run(work.tidy()):
            pass
    assert keys(link) - LASTING == set()
