"""Checking a namespace's keys against each other."""

import re
from collections import Counter, defaultdict
from functools import partial

from rtq._connections.ops import RawCommand
from rtq._store import actions, clock, fleet, sequences, work
from tests.support.audit_costs import assert_reservations_match

FINISHED = {"completed", "failed", "cancelled"}
IMPLIED_INDEX = {"claimed": "running", "in_progress": "running"} | {s: s for s in FINISHED}
SIZE_TOTALS = "kept_bytes", "failed_bytes"
UNDER_WAY = {"subtasks_from", "cancels_subtasks", "forget_from", "recheck_from"}
# What a namespace keeps when it has no tasks. None of these grows with the number of tasks.
LASTING = {
    "paused_handlers",
    *("labels:handler", "proven", "blob_sweeps"),
    *("meta", "metrics", "events", "labels:queue", "labels:resource", "paused", "unserved"),
    *("handlers", "resources", "resource_patterns", "schedules", "schedule_calls"),
    *("schedule_looks", "schedule_queues"),
    *("put_schedules", "put_schedule_calls", "put_schedule_names"),
    *("declarations", "overrides", "override_patterns", "last_costs"),
}


def ask(link, *command):
    def op():
        return (yield RawCommand(command))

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


def size_totals(link):
    meta = fields(link, "meta")
    return Counter({name: int(meta.get(name, 0)) for name in SIZE_TOTALS})


def assert_consistent(link):
    """The audit takes many reads, and idle workers go on measuring finished tasks between them.
    So a mismatch counts only if the sizes did not change meanwhile."""
    while True:
        before = size_totals(link)
        try:
            return assert_keys_agree(link)
        except AssertionError:
            if size_totals(link) == before:
                raise


def assert_keys_agree(link):
    """Each task is in exactly the one index that suits its state, and the counts match."""
    every = keys(link)

    def named(kind):
        return {key.partition(":")[2] for key in every if key.startswith(f"{kind}:")}

    records = {id: fields(link, f"task:{id}") for id in named("task")}
    for record in records.values():
        if implied := IMPLIED_INDEX.get(record.setdefault("state", "ready")):
            record.setdefault("index", implied)
    indexes = {
        name for name in named("index") - {"asking", "retrying"} if not name.startswith("held:")
    }
    places = [(e.split()[1], ix) for ix in indexes for e in members(link, f"index:{ix}")]
    of_tasks = {lane for lane in named("lane") if "\t" not in lane}  # The others are of steps.
    places += [(id, lane) for lane in of_tasks for id in members(link, f"lane:{lane}")]
    assert sorted(places) == sorted((id, r.get("index", r["lane"])) for id, r in records.items())
    for record in records.values():
        suitable = {
            "pending": {"blocked", "unapproved", "suspended", "held", "gated"},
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

    assert_summaries_match(link, every)
    assert_runs_match(link, records, named("run"))
    assert_waits_match(link, records)
    assert_holds_match(link, records, every)
    assert_tenants_match(link, records)
    assert_sequences_match(link, records, every)
    assert_nothing_is_half_done(link, records)
    assert_sizes_match(link, records)
    assert_reservations_match(partial(fields, link), records, named("run"))
    assert_undos_match(link, records, named("undos"))
    assert_schedules_match(link, every)
    assert_dropped_match(link, records)

    running = {id: r for id, r in records.items() if r.get("index") == "running"}
    slots = {
        (n, id) for n in named("slots") for id in ask(link, "SMEMBERS", f"{link.prefix}slots:{n}")
    }
    of_attempts = {(need, id) for id, r in running.items() for need in r["lane"].split()[3:]}
    assert slots == of_attempts | slots_of_steps(link, running)
    assert_waiting_steps_match(link, records, named("lane") - of_tasks)
    assert named("heartbeat") <= running.keys()
    unfinished = {id: r for id, r in records.items() if r["state"] not in FINISHED}
    assert scores(link, "expiries") == {
        id: int(r["expires_at"]) for id, r in unfinished.items() if "expires_at" in r
    }
    holders = {r["unique"]: id for id, r in unfinished.items() if "unique" in r}
    listed = fields(link, "unique")
    assert holders.items() <= listed.items()
    for key, id in listed.items() - holders.items():  # A task may keep its key until it is at rest.
        assert (records[id]["unique"], "awaits_rest" in records[id]) == (key, True)


def rows_of(link, key):
    """A hash whose values are lines of "name value"."""
    return {
        name: dict(line.split(" ", 1) for line in lines.split("\n"))
        for name, lines in fields(link, key).items()
    }


def slots_of_steps(link, running):
    return {
        (need, f"{id} {key}")
        for id, record in running.items()
        if "running_tries" in record
        for key, row in rows_of(link, f"tries:{id}").items()
        for need in row.get("slots", "").split()
    }


def assert_waiting_steps_match(link, records, lanes):
    """Each waiting step is in its lane until it is woken, and no other step is."""
    expected = {}
    for id, record in records.items():
        steps = rows_of(link, f"waiting_steps:{id}") if "has_steps" in record else {}
        assert len(steps) == int(record.get("waiting_steps", 0))
        assert not (steps and record["state"] in FINISHED and "revoked" not in record), record
        expected |= {f"{id} {key}": s["lane"] for key, s in steps.items() if "woken" not in s}
    assert {id: lane for lane in lanes for id in members(link, f"lane:{lane}")} == expected
    places = fields(link, "lanes")
    counts = Counter(f"{lane.split()[0]} {places[lane].split()[0]}" for lane in expected.values())
    assert {name: int(count) for name, count in fields(link, "step_counts").items()} == counts


def assert_runs_match(link, records, runs):
    def is_handled(record):
        while "forgotten" not in record and record["state"] != "completed":
            if "spawner" not in record:
                return False
            spawner = records.get(record["spawner"])
            if not spawner or int(spawner["serial"]) > int(record["serial"]):  # Its id was reused.
                break
            record = spawner
        return True

    by_run = defaultdict(dict)
    for id, record in records.items():
        if "run" in record:
            by_run[record["run"]][id] = record
    assert runs == by_run.keys()
    for run, own in by_run.items():
        assert sorted(members(link, f"run_tasks:{run}")) == sorted(own)
        expected = Counter(r["state"] for r in own.values())
        expected["unhandled"] = sum(
            r["state"] == "failed" and not is_handled(r) for r in own.values()
        )
        expected["creating"] = sum(
            ("spawning" in r) + ("on_failure_due" in r) for r in own.values()
        )
        expected["held"] = sum(r.get("index") == "held" for r in own.values())
        stored = fields(link, f"run:{run}")
        names = {*expected, *IMPLIED_INDEX, "pending", "ready"}
        assert {name: int(stored.get(name, 0)) for name in names} == {n: expected[n] for n in names}


def assert_tenants_match(link, records):
    of_tenants = {id: r for id, r in records.items() if "tenant" in r}
    ready = {id: r for id, r in of_tenants.items() if r["state"] == "ready"}
    shared = Counter(r["lane"] for r in ready.values())
    stored = {lane: int(line.split()[0]) for lane, line in fields(link, "shared_lanes").items()}
    assert (stored.pop("", 0), stored) == (len(shared), shared)
    assert ("t" in fields(link, "meta").get("flags", "")) == bool(shared)
    for lane in shared:
        own = {id: r["tenant"] for id, r in ready.items() if r["lane"] == lane}
        tenants = members(link, f"tenants:{lane}")
        assert {id: t for t in tenants for id in members(link, f"share:{t} {lane}")} == own
        assert set(tenants) == set(own.values())
        assert set(members(link, f"share: {lane}")) <= set(members(link, f"lane:{lane}"))
    running = [r for r in of_tenants.values() if r.get("index") == "running"]
    counts = Counter(
        f for r in running for f in (f"{r['tenant']} {r['lane']}", r["lane"].split()[0])
    )
    found = Counter({name: int(n) for name, n in fields(link, "tenants_running").items()})
    for lane in shared:
        places = scores(link, f"tenants:{lane}").items()
        found += Counter({f"{tenant} {lane}": int(place) >> 36 for tenant, place in places})
    assert found == counts


def assert_sequences_match(link, records, every):
    """Only the first task of a line has the turn, and a sequence's keys list just its own tasks."""
    listed = set(members(link, "sequences"))
    assert {key.partition(":")[2] for key in every if re.match(r"sequence(_\w+)?:", key)} == listed
    is_settled, tenants = not members(link, "backlogs"), set()
    for record in records.values():
        if "sequence" in record and (
            record["state"] == "ready" or record.get("index") == "running"
        ):
            assert "turn" in record, record
        assert not record.keys() & {"joined", "is_coming"} or record["sequence"] in listed
    for key in listed:
        own = {id: r for id, r in records.items() if r.get("sequence") == key}
        stored, line = fields(link, f"sequence:{key}"), scores(link, f"sequence_line:{key}")
        assert line == {id: int(r["joined"]) for id, r in own.items() if "joined" in r}
        with_turn = [id for id, r in own.items() if "turn" in r]
        assert with_turn == list(line)[:1] or not (is_settled or with_turn)
        coming = set(members(link, f"sequence_coming:{key}"))
        assert coming == {id for id, r in own.items() if "is_coming" in r}
        assert set(members(link, f"sequence_missed:{key}")) <= own.keys()
        turns = members(link, f"sequence_turns:{key}")
        assert {re.search(r"^task (.*)", row, re.M)[1] for row in turns} <= own.keys()
        size = ask(link, "STRLEN", f"{link.prefix}sequence_state:{key}")
        assert int(stored.get("state_bytes", 0)) == size
        assert size or line or coming or turns or not is_settled
        tenants |= {(stored["tenant"], key)} if "tenant" in stored else set()
    assert tenants == {
        (name.partition(":")[2], key)
        for name in every
        if name.startswith("tenant_sequences:")
        for key in ask(link, "SMEMBERS", link.prefix + name)
    }


def assert_waits_match(link, records):
    """No task is suspended with nothing to wake it, or for a task that has ended."""
    suspended = {id: r for id, r in records.items() if "suspended" in r}
    counts = Counter(f"{r['lane'].split()[0]} {r['suspended']}" for r in suspended.values())
    assert {name: int(count) for name, count in fields(link, "suspended").items()} == counts
    asking = {entry.split()[1] for entry in members(link, "index:asking")}
    assert asking == {id for id, r in suspended.items() if r["suspended"] == "question"}
    assert {id for id, r in records.items() if r.get("index") == "suspended"} <= suspended.keys()
    is_settled = not members(link, "backlogs")
    for id, record in suspended.items():
        keys = members(link, f"waits:{id}")
        assert (record["state"], bool(keys)) == ("pending", True)
        for key, other in map(str.split, members(link, f"watching:{id}")):
            if is_settled and key in keys:
                assert records[other]["state"] not in FINISHED
                assert f"{id} {key}" in members(link, f"waiters:{other}")


def assert_holds_match(link, records, every):
    """Each held task is listed once under its cause and its held lane, and no other task is."""

    def counts(key):
        return {name: int(count) for name, count in fields(link, key).items()}

    def listed(prefix):
        names = [key.removeprefix(prefix) for key in every if key.startswith(prefix)]
        return sorted((e.split()[1], name) for name in names for e in members(link, prefix + name))

    held = {id: r for id, r in records.items() if r.get("index") == "held"}
    held_lanes = {id: f"{r['tried_by']} {r['lane']}" for id, r in held.items()}
    assert listed("index:held:") == sorted((id, r["fix_cause"]) for id, r in held.items())
    assert listed("held_lane:") == sorted(held_lanes.items())
    assert counts("held_counts") == Counter(r["lane"].split()[0] for r in held.values())
    by_age = sorted(held.values(), key=lambda r: -int(r["held_at"]))
    assert scores(link, "causes") == {r["fix_cause"]: int(r["held_at"]) for r in by_age}
    tickets, newest = scores(link, "held_lanes"), fields(link, "meta").get("newest_held_lane")
    assert tickets.keys() == set(held_lanes.values())
    assert int(newest) >= max(tickets.values()) if held else newest is None
    listings = {
        id: dict(line.split(" ", 1) for line in lines.split("\n"))
        for id, lines in fields(link, "holds").items()
    }
    assert {id: each["held_lane"] for id, each in listings.items() if "held_lane" in each} == (
        held_lanes
    )
    assert counts("cause_sizes") == Counter(each["cause"] for each in listings.values())
    for id, each in listings.items():
        assert records[id]["fix_cause"] == each["cause"]
        assert records[id]["state"] not in FINISHED
    for record in records.values():
        assert "finishes_steps" not in record or "revoked" in record, record
        assert not (record.get("index") == "held" and record.keys() & {"suspended", "choice"})


def assert_sizes_match(link, records):
    """The totals are the sums of their parts, and no work that can still run is among those."""
    entries = {name: line.split() for name, line in fields(link, "sizes").items()}
    totals = Counter(kept_bytes=sum(int(r.get("size", 0)) for r in records.values()))
    for name, (kind, size, _) in entries.items():
        totals["failed_bytes" if kind == "failed" else "kept_bytes"] += int(size)
        owners = [r for id, r in records.items() if name in (id, f"run {r.get('run')}")]
        assert owners, name
        assert all(r["state"] in FINISHED for r in owners), name
    assert totals == size_totals(link)
    for kind in "whole", "trimmed":
        assert set(members(link, f"sized:{kind}")) == {n for n in entries if entries[n][0] == kind}


def assert_schedules_match(link, every):
    """Each schedule that was put has its call and its name, and is listed unless it is paused."""
    put = {
        id: dict(line.split(" ", 1) for line in lines.split("\n"))
        for id, lines in fields(link, "put_schedules").items()
    }
    assert set(ask(link, "HKEYS", link.prefix + "put_schedule_calls")) == put.keys()
    assert [entry.split()[0] for entry in members(link, "put_schedule_names")] == sorted(put)
    queues = ask(link, "SMEMBERS", link.prefix + "schedule_queues")
    assert {f"schedule_ticks:{q}" for q in queues} == {k for k in every if "schedule_ticks:" in k}
    ticks = {f"{id} {queue}" for queue in queues for id in members(link, f"schedule_ticks:{queue}")}
    in_code = fields(link, "schedules")
    expected = {f"{id} {each['queue']}" for id, each in put.items() if "paused" not in each}
    for listed in ticks, members(link, "schedule_looks"):
        assert {entry for entry in listed if entry.split()[0] not in in_code} == expected


def assert_dropped_match(link, records):
    """Each remembered id can be found, and no task with `keep=False` has a result."""
    flags, remembered = fields(link, "meta").get("rare_flags", ""), set()
    for kind, flag in ("given", "g"), ("random", "d"):
        ids = members(link, f"dropped:{kind}")
        assert flag in flags or not ids
        remembered.update(ids)
    assert fields(link, "dropped_tenants").keys() <= remembered
    for id in members(link, "lingering"):
        assert (records[id]["state"], "drop" in records[id]) == ("completed", True)
    for id in (id for id, record in records.items() if "drop" in record):
        assert not ask(link, "EXISTS", f"{link.prefix}result:{id}")


def assert_undos_match(link, records, owing):
    """Each task's undos are counted, and no task that has stopped waits for nothing."""
    assert owing == {id for id, r in records.items() if "undo_count" in r}
    for id in owing:
        positions = range(1, int(records[id]["undo_count"]) + 1)
        assert fields(link, f"undos:{id}").keys() == set(map(str, positions))
    is_settled = not members(link, "backlogs")
    for record in records.values():
        assert ("undo_count" in record) == ("undo_bytes" in record), record
        assert "guarded_steps" not in record or "running_tries" in record, record
        if record.keys() & {"undo_count", "undoing"}:
            assert "awaits_rest" in record, record
        has_stopped = record["state"] in FINISHED and record["index"] != "running"
        if is_settled and has_stopped and "awaits_rest" in record:
            assert "awaits_rest" in records[record["undoing"]], record


def assert_nothing_is_half_done(link, records):
    if members(link, "backlogs"):
        return
    cancelled = {key[4:] for key in keys(link, "run:*") if "is_cancelled" in fields(link, key)}
    for record in records.values():
        assert not record.keys() & UNDER_WAY, record
        assert record["state"] in FINISHED or record.get("run") not in cancelled, record


def scores(link, key):
    flat = ask(link, "ZRANGE", link.prefix + key, "0", "-1", "WITHSCORES")
    return dict(zip(flat[::2], map(float, flat[1::2]), strict=True))


def assert_summaries_match(link, every):
    """The keys that spare a look at every lane, breaker and backlog say what that look would."""

    def scored(kind):
        return {
            (key.partition(":")[2], member): score
            for key in every
            if key.startswith(f"{kind}:")
            for member, score in scores(link, key).items()
        }

    def set_of(key):
        return set(ask(link, "SMEMBERS", link.prefix + key))

    waiting, oldest, best = Counter(), {}, {}
    for lane, place in fields(link, "lanes").items():
        if "\t" in lane:
            continue
        queue, _, handler, *_ = lane.split()
        tickets = scores(link, f"lane:{lane}").values()
        waiting[f"{queue} {handler} {place.partition(' ')[0] or 'offered'}"] += len(tickets)
        oldest[queue, lane] = min(tickets)
    for (route, _), rank in scored("route").items():
        best[tuple(route.split())] = min(rank, best.get(tuple(route.split()), rank))
    assert {name: int(count) for name, count in fields(link, "waiting").items()} == waiting
    assert members(link, "lane_names") == sorted(lane for _, lane in oldest)
    for kind, true in [("oldest", oldest), ("ranking", best)]:  # A score may be too low.
        assert {key: score <= true[key] for key, score in scored(kind).items()} == dict.fromkeys(
            true, True
        )
    due = [*scores(link, "timers").values(), *scores(link, "index:gated").values()]
    due += scores(link, "expiries").values()
    if due:  # An alarm is never set for the past.
        alarm = fields(link, "meta").get("alarm")
        assert alarm
        assert int(alarm.split()[0]) <= max(min(due), link.run(fleet.now_ms()))
    assert set_of("busy") == {queue for queue, _ in best} - set_of("paused")
    assert sorted(name for _, name in scored("tripped")) == sorted(members(link, "tripped"))
    assert set(members(link, "backlogs")) == {k for k in every if k.split(":")[0] == "backlog"}
    assert sorted(worker for _, worker in scored("members")) == sorted(
        id for id in members(link, "workers") if "group" in fields(link, f"worker:{id}")
    )


def cancel_all(link):
    """A cancel can enqueue an undo, which is cancelled in its turn."""
    seen = set()
    while new := keys(link, "task:*") - seen:
        link.run(actions.cancel([key.removeprefix("task:") for key in new]))
        seen |= new


def let_a_year_pass(link):
    link.run(clock.advance(link.prefix, 402 * 86_400_000))
    while link.run(work.reap(2**50, 1e9)).next_in == 0:
        pass
    while link.run(work.tidy()):
        pass


def assert_no_leak(link):
    """Cancel everything and let time pass: nothing of any task, worker or resource may remain."""
    cancel_all(link)
    for key in members(link, "sequences"):  # A state stays until it is deleted.
        if f"sequence_state:{key}" in keys(link, "sequence_state:*"):
            link.run(sequences.delete(key, None))
    link.run(work.reap(0, 1e9))
    if keys(link, "undos:*"):  # Those are enqueued once their attempts have been reaped.
        let_a_year_pass(link)
        cancel_all(link)
    for _ in range(2):  # Reaping can start a breaker's memory anew.
        let_a_year_pass(link)
    declared = {f"declared:{id}" for id in fields(link, "declarations")}
    declared |= keys(link, "schedule_ticks:*")
    assert keys(link) - LASTING - declared == set()
