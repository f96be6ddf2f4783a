"""`rtq move`. tests/runbooks has it with real workers."""

import json
from itertools import count

import pytest

import rtq
from rtq._connections.link import Link
from rtq._store import moves, work
from tests.test_docs import blocks

PREFIX = "rtq:{default}:"
READ = {
    b"string": lambda client, key: client.get(key),
    b"hash": lambda client, key: client.hgetall(key),
    b"list": lambda client, key: client.lrange(key, 0, -1),
    b"set": lambda client, key: client.smembers(key),
    b"zset": lambda client, key: client.zrange(key, 0, -1, withscores=True),
    b"stream": lambda client, key: client.xrange(key),
}


def contents(server):
    client = server.client
    return {
        key: (READ[client.type(key)](client, key), client.pttl(key) > 0)
        for key in client.keys(f"{PREFIX}*")
    }


def enqueue(server, id=None):
    return rtq.App(server.url).handler("job").using(queue="default", id=id).enqueue()


def is_open(server):
    try:
        return bool(list(rtq.App(server.url).list()))
    except rtq.Misconfigured:
        return False


def move(origin, destination, on_progress=lambda done, total: None):
    links = (rtq.App(each.url)._client.link for each in (origin, destination))
    return moves.move(*links, on_progress)


@pytest.fixture
def new(servers):
    return servers()


@pytest.mark.slow
def test_keys_of_every_type_and_size_arrive_whole_and_can_go_back(cli, server, new):
    enqueue(server)
    words = [b"\xff\0%d" % n for n in range(15_000)]
    server.client.hset(f"{PREFIX}hash", mapping=dict.fromkeys(words, b""))
    server.client.rpush(f"{PREFIX}list", *words, *words[:8])
    server.client.sadd(f"{PREFIX}set", *words)
    server.client.zadd(
        f"{PREFIX}zset", {word: n / 7 for n, word in enumerate(words)} | {"z": "inf"}
    )
    server.client.expire(f"{PREFIX}zset", 1000)
    server.client.set(f"{PREFIX}string é", bytes(3_000_000), ex=1000)
    for n in range(70):
        server.client.xadd(f"{PREFIX}events", {"kind": n})
    server.client.set("rtq:{other}:meta", "stays")
    before = contents(server)
    for each in server, new:
        each.client.execute_command(*blocks("docs/reference/redis.md", "text")[0].split())
    old_url, new_url = (f"redis://rtq:password@127.0.0.1:{each.port}" for each in (server, new))
    server.client.config_set("maxmemory", 1)

    moved = cli("move", "--url", old_url, "--json", env={"RTQ_MOVE_TO": new_url})
    assert json.loads(moved.stdout) == {"moved": True, "keys": len(before)}
    assert (contents(new), new.client.dbsize()) == (before, len(before))

    server.client.config_set("maxmemory", 0)
    new.client.delete(f"{PREFIX}set")
    before = contents(new)
    cli("move", "--url", new_url, "--to", old_url)
    assert (contents(server), is_open(new)) == (before, False)


def test_it_refuses_whatever_could_lose_or_repeat_work(cli, real_rig, server, new, servers):
    def refusal(*args):
        return cli("move", *args, status=2).stderr

    assert "--to" in refusal()
    assert "is empty" in refusal("--namespace", "typo", "--to", new.url)
    task = real_rig.job.enqueue()
    claim = real_rig.one(task)
    assert "live worker" in refusal("--to", new.url)
    server.client.delete(f"{PREFIX}workers")
    assert "1 attempt whose worker was lost" in refusal("--to", new.url)
    assert new.client.dbsize() == 0
    real_rig.complete(claim)
    server.client.delete(f"{PREFIX}workers")
    enqueue(busy := servers())
    assert "is in use" in refusal("--to", busy.url)

    cli("move", "--to", new.url)
    with pytest.raises(rtq.Misconfigured, match="has moved to another Redis"):
        enqueue(server)
    assert "has moved" in cli("doctor", status=1).stdout
    assert "already moved" in refusal("--cancel")
    assert "that move has finished" in refusal("--to", new.url)
    assert "has moved" in refusal("--to", servers().url)


def test_the_source_under_another_name_is_not_called_a_target_in_use(cli, real_rig, server):
    real_rig.add()  # The rig's worker is live, and nobody should stop it for this move.
    server.client.execute_command("ACL SETUSER other on >secret ~* &* +@all")
    alias = f"redis://other:secret@localhost:{server.port}"
    assert "are the same database" in cli("move", "--to", alias, status=2).stderr
    server.client.delete(f"{PREFIX}workers")
    server.client.execute_command("ACL SETUSER other -info")
    assert "may be the source" in cli("move", "--to", alias, status=2).stderr
    cli("move", "--to", f"redis://127.0.0.1:{server.port}/3")


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "allkeys-random"])
def test_a_target_that_could_evict_what_closes_it_is_refused(cli, server, new, policy):
    enqueue(server)
    new.client.config_set("maxmemory", "1gb", "maxmemory-policy", policy)
    assert f"maxmemory-policy {policy}" in cli("move", "--to", new.url, status=2).stderr
    assert (is_open(server), new.client.dbsize()) == (True, 0)


def test_an_interrupted_move_names_the_ways_out(cli, server, new, monkeypatch):
    def press_ctrl_c(*args):
        raise KeyboardInterrupt

    enqueue(server)
    monkeypatch.setattr(moves, "_copy_keys", press_ctrl_c)
    assert "--cancel" in cli("move", "--to", new.url, status=130).stderr
    assert "--cancel" in cli("status", status=2).stderr
    assert "run it again" in cli("status", "--url", new.url, status=2).stderr


def test_a_target_that_is_too_small_leaves_a_move_that_can_be_cancelled(cli, server, new):
    enqueue(server)
    for n in range(4):
        server.client.set(f"{PREFIX}large{n}", bytes(3_000_000))
    new.client.config_set("maxmemory", "8mb")
    refusal = cli("move", "--to", new.url, status=2).stderr
    assert ("maxmemory" in refusal, "--cancel" in refusal, "purge" in refusal) == (
        True,
        True,
        False,
    )
    assert (is_open(server), is_open(new)) == (False, False)
    assert "unfinished copy" in cli("move", "--cancel").stdout
    assert (is_open(server), is_open(new)) == (True, False)


@pytest.mark.slow
def test_a_move_goes_on_from_wherever_it_was_interrupted(cli, server, new, monkeypatch):
    run = Link.run
    for limit in count(3):  # By then the target has been claimed.
        calls = count()

        def run_until_the_limit(link, op, calls=calls, limit=limit):
            if next(calls) > limit:
                raise rtq.Unavailable("cut off")
            return run(link, op)

        enqueue(server, f"task-{limit}")
        before = contents(server)
        with monkeypatch.context() as patch:
            patch.setattr(Link, "run", run_until_the_limit)
            status = cli("move", "--to", new.url, status=None).exit_code
        assert not (is_open(server) and is_open(new))
        if status:
            cli("move", "--to", new.url)
        assert (contents(new), is_open(server)) == (before, False)
        if not status:
            break
        cli("move", "--url", new.url, "--to", server.url)
    assert limit > 8


def test_a_closed_copy_answers_no_reader(server, new):
    id = enqueue(server).id

    def assert_refused(closed, words):
        app = rtq.App(closed.url)
        for read in app.counts, lambda: app.get(id).info(), lambda: app.get(id).result(0):
            with pytest.raises(rtq.Misconfigured, match=words):
                read()

    move(server, new, lambda done, total: assert_refused(new, "has not finished copying"))
    assert_refused(server, "has moved")


def test_a_worker_that_wakes_after_the_move_is_stopped_and_writes_nothing(real_rig, server, new):
    rig = real_rig
    rig.add()
    server.client.zadd(f"{PREFIX}workers", {"w": 0})  # Its heartbeat has lapsed.
    move(server, new)
    before = contents(server)
    rig.beat()
    assert rig.exchange(free=1).outdated_by
    rig.run(work.leave("w"))
    assert contents(server) == before


def test_a_target_that_loses_its_last_writes_is_filled_again(server, new, servers):
    enqueue(server)
    before, other = contents(server), servers()
    with pytest.raises(ZeroDivisionError):
        move(server, other, lambda done, total: 1 / 0)
    stamps = []
    move(server, new, lambda done, total: stamps.append(new.client.hget(f"{PREFIX}meta", "move")))
    with pytest.raises(rtq.InvalidState, match="has moved"):
        move(server, other)  # That would open a second copy.

    new.client.flushall()
    earlier_stamp = stamps[0][:-1]
    new.client.hset(f"{PREFIX}meta", mapping={"format": 1003, "move": earlier_stamp})
    move(server, new)
    assert (contents(new), is_open(server)) == (before, False)


@pytest.mark.slow
def test_a_source_that_restarts_fails_the_move_as_its_cursors_mean_nothing(server, new):
    enqueue(server)
    server.client.hset(f"{PREFIX}hash", mapping=dict.fromkeys(range(15_000), b""))
    before, calls = contents(server), count()

    def restart_once(done, total):
        if not next(calls):
            server.client.save()
            server.kill()
            server.start()

    with pytest.raises(rtq.InvalidState, match="restarted"):
        move(server, new, restart_once)
    move(server, new)
    assert contents(new) == before


def test_a_target_that_evicts_keys_fails_the_move(server, new):
    enqueue(server)
    for n in range(60):
        server.client.set(f"{PREFIX}large{n}", bytes(300_000), ex=1000)
    new.client.config_set("maxmemory", "16mb", "maxmemory-policy", "volatile-lru")
    with pytest.raises(rtq.InvalidState, match="evicted"):
        move(server, new)
    assert not is_open(new)


@pytest.mark.parametrize("others", [0, 32])
def test_events_never_get_an_id_that_a_reader_has_passed(server, new, others):
    """Ids are times, and these come from a server whose clock is ahead."""
    enqueue(server)
    key, ahead = f"{PREFIX}events", 2**50
    for n in range(others):
        server.client.xadd(key, {"kind": "task_failed", "subject": n, "at": 1})
    erased = {"kind": "task_failed", "subject": "a", "at": 1, "tenant": "acme"}
    server.client.xadd(key, erased, id=f"{ahead}-7")
    rtq.App(server.url).erase(tenant="acme")
    move(server, new)
    assert new.client.xlen(key) == others
    assert new.client.xadd(key, {"kind": "next"}) == b"%d-8" % ahead
