"""Redis always refuses one attempt's write. The attempts that share the call go on."""

import pytest

from tests.support.waiting import finished, outcomes, until

pytestmark = pytest.mark.slow

APP = "tests.workers.apps.effects:app"
PREFIX = "rtq:{default}:"


@pytest.fixture
def neighbour(fleet):
    """It shares a worker with the test's task, and must be unharmed by it."""
    worker = fleet.worker("--heartbeat-ttl", 6, app=APP)
    task = fleet.task("writes_until_done")
    fleet.started(task)
    yield worker
    assert_flows(fleet)
    fleet.flag("done")
    assert (finished(task).state, outcomes(task)) == ("completed", ["completed"])
    assert worker.stop() == 0


def assert_flows(fleet):
    before = len(fleet.ledger("wrote"))
    until(lambda: len(fleet.ledger("wrote")) > before + 1)
    assert fleet.task("aecho", 1).result(30) == 1


def overwrite(server, key):
    server.client.pipeline().delete(PREFIX + key).xadd(PREFIX + key, {"not": "rtq"}).execute()


def test_a_step_whose_script_fails(server, fleet, neighbour):
    task = fleet.task("athree_steps", budget=10)
    until(lambda: len(fleet.ledger("began")) == 2)
    server.client.hset(f"{PREFIX}task:{task.id}", "run", "junk")
    overwrite(server, "run:junk")
    fleet.flag("go")
    neighbour.says("stopping it: Redis refuses its write of the kind 'step'")
    assert_flows(fleet)
    server.client.pipeline().hdel(f"{PREFIX}task:{task.id}", "run").delete(
        f"{PREFIX}run:junk"
    ).execute()
    info = finished(task)
    assert (info.state, info.reason) == ("failed", "fatal")
    assert "WRONGTYPE" in info.error
    assert [line[-1] for line in fleet.ledger("paid")] == ["a", "b"]


@pytest.mark.parametrize(
    ("where", "what"),
    [
        ("step", "its write of the kind 'step'"),
        ("follow-up", "its follow-ups"),
        ("result", "its ending"),
    ],
)
def test_a_value_at_which_the_server_hangs_up(server, fleet, neighbour, where, what):
    server.client.config_set("client-query-buffer-limit", "1mb")
    info = finished(fleet.task("large", where))
    assert (info.state, info.reason, len(info.attempts)) == ("failed", "fatal", 1)
    assert info.error.startswith(f"Redis refuses {what}: it takes smaller writes")


def test_a_heartbeat_and_every_ending_of_one_attempt(server, fleet, neighbour):
    task = fleet.task("ahold", needs=["llm"], max_failures=1)
    fleet.started(task)
    overwrite(server, "breaker:llm")
    neighbour.says("stopping it: Redis refuses its heartbeat")
    neighbour.says("Redis refuses its ending, which rtq will keep retrying")
    assert_flows(fleet)
    server.client.delete(f"{PREFIX}breaker:llm")
    assert finished(task).state == "failed"


def test_a_read_that_fails(server, fleet, neighbour):
    task = fleet.task("spawns_by_name", max_failures=1, approval=True)
    server.client.rename(f"{PREFIX}handlers", "aside")
    overwrite(server, "handlers")
    task.approve()
    assert finished(task).error.startswith("Redis refuses a read that it needs")
    server.client.rename("aside", f"{PREFIX}handlers")
