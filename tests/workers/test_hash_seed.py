"""A namespace's runners put a set of text in one order."""

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.slow

APP = """
import os, subprocess, rtq

def note(what):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{what} {os.getppid()}\\n")

note("import")
app = rtq.App(os.environ.get("OWN_URL"))

@app.lifespan
def lifespan():
    note("lifespan")
    yield

@app.task
def order():
    return list({f"name{n}" for n in range(50)})

@app.task
def inherited():
    return subprocess.run(["printenv", "PYTHONHASHSEED"], capture_output=True, text=True).stdout
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    (tmp_path / "tasks.py").write_text(APP)
    return lambda fleet, queue, *flags, **env: fleet.worker(
        "--queue", queue, *flags, app=str(tmp_path / "tasks.py"), env=env
    )


def order(fleet, queue):
    return fleet.task("order", queue=queue).result(30)


def count(fleet, what, worker):
    return fleet.ledger(what).count([str(worker.pid)])


def test_workers_and_their_later_runners_share_it_but_namespaces_do_not(
    server, fleet, fleets, start
):
    workers = [
        start(fleet, "first", "--max-tasks", 1),
        start(fleet, "second"),
        start(fleet, "third", "--url", server.url),
    ]
    assert [count(fleet, "import", each) for each in workers] == [1, 2, 1]
    assert [count(fleet, "lifespan", each) for each in workers] == [1, 1, 1]
    orders = [order(fleet, queue) for queue in ("first", "first", "second", "third")]
    assert orders == [orders[0]] * 4
    start(other := fleets(server.url, "other"), "first")
    assert order(other, "first") != orders[0]


def test_programs_do_not_inherit_it(fleet, start):
    start(fleet, "default", "--allow-commands")
    assert fleet.task("inherited").result(30) == ""
    command = fleet.app.command.enqueue(["sh", "-c", 'test -z "$PYTHONHASHSEED"'])
    command.result(30)


def test_the_users_own_seed_is_left_alone(server, fleet, start):
    start(fleet, "default", PYTHONHASHSEED="7")
    assert fleet.task("inherited").result(30) == "7\n"
    assert server.client.hget("rtq:{default}:meta", "hash_seed") is None


def test_only_the_apps_own_redis_is_contacted(server, servers, fleet, start):
    unused = servers()
    before = unused.client.info("stats")["total_connections_received"]
    start(fleet, "default", RTQ_URL=unused.url, OWN_URL=server.url)
    assert len(order(fleet, "default")) == 50
    assert unused.client.info("stats")["total_connections_received"] == before


def test_a_worker_restores_a_lost_seed_or_takes_the_one_that_has_replaced_it(server, fleet, start):
    meta = "rtq:{default}:meta"
    start(fleet, "default", "--heartbeat-ttl", 3)
    seed, before = server.client.hget(meta, "hash_seed"), order(fleet, "default")
    server.client.flushall()
    until(lambda: server.client.hget(meta, "hash_seed") == seed)
    server.client.pipeline().flushall().hset(meta, "hash_seed", 7).execute()
    start(fleet, "seven", PYTHONHASHSEED="7")
    after = order(fleet, "seven")
    assert after != before
    until(lambda: order(fleet, "default") == after)
