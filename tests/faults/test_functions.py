"""The Lua runs as a function library, or through EVALSHA where the server refuses that."""

import asyncio
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import rtq
from rtq._connections import address, scripts
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work
from tests.support.audit import assert_consistent
from tests.support.meter import calls
from tests.support.processes import ROOT
from tests.support.waiting import in_state, outcomes


def documented_user(server, *more):
    text = (ROOT / "docs/reference/redis.md").read_text()
    line = re.search(r"^ACL SETUSER rtq on >password ~rtq.*", text, re.MULTILINE)[0]
    server.client.execute_command(*line.split(), *more)
    return f"redis://rtq:password@127.0.0.1:{server.port}"


def run_a_fan_out(fleet):
    fleet.worker()
    return fleet.app.get(fleet.task("fan_out", 3).result(30)).result(30)


@pytest.mark.slow
def test_the_documented_acl_allows_functions(server, fleets):
    assert run_a_fan_out(fleets(documented_user(server))) == [0, 1, 2]
    assert (calls(server, "function|load"), calls(server, "evalsha")) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("refused", ["function", "fcall"])
def test_scripts_stand_in_where_an_acl_refuses_functions(server, fleets, refused):
    assert run_a_fan_out(fleets(documented_user(server, f"-{refused}"))) == [0, 1, 2]
    assert calls(server, "fcall") < 10 < calls(server, "evalsha")


@pytest.mark.slow
def test_scripts_stand_in_where_the_server_hides_functions(servers, fleets):
    server = servers('rename-command FUNCTION ""', 'rename-command FCALL ""')
    assert run_a_fan_out(fleets(server.url)) == [0, 1, 2]


@pytest.mark.slow
def test_a_full_server_that_lacks_the_library_still_drains_and_loads_it_later(server, fleet):
    tasks = fleet.tasks(50, "aecho", 1)
    server.client.function_flush()
    server.client.config_set("maxmemory", 1)
    with pytest.raises(rtq.RedisFull):
        fleet.task("aecho")
    assert fleet.worker("--burst").wait(60) == 0
    assert ([task.result(0) for task in tasks], server.client.function_list()) == ([1] * 50, [])
    server.client.config_set("maxmemory", 0)
    fleet.app._client.link._scripts.scripts_until -= 60
    assert (fleet.app.counts()["completed"], len(server.client.function_list())) == (50, 1)


@pytest.mark.slow
def test_flushing_functions_under_a_worker_costs_no_attempt(server, fleet):
    worker = fleet.worker("--heartbeat-ttl", 3)
    held = fleet.task("ahold")
    in_state(held, "in_progress")
    for n in range(5):
        server.client.function_flush()
        assert fleet.task("aecho", n).result(30) == n
    fleet.flag("go")
    assert (held.result(30), outcomes(held)) == (1, ["completed"])
    assert "ERROR" not in worker.log
    assert_consistent(fleet.app._client.link)


def crowd_of_tasks(app):
    async def crowd():
        return await asyncio.gather(*(app.acounts() for _ in range(300)))

    return asyncio.run(crowd())


def crowd_of_threads(app):
    with ThreadPoolExecutor(20) as threads:
        return list(threads.map(lambda _: app.counts(), range(300)))


@pytest.mark.parametrize("crowd", [crowd_of_tasks, crowd_of_threads])
@pytest.mark.parametrize(("rules", "evals"), [((), 0), (("-fcall",), 1)])
def test_one_call_of_a_crowd_sends_a_cold_server_the_code(server, monkeypatch, crowd, rules, evals):
    monkeypatch.setattr("rtq._connections.caller._UPLOAD_SECONDS", 60)
    assert [each["ready"] for each in crowd(rtq.App(documented_user(server, *rules)))] == [0] * 300
    assert (calls(server, "function|load"), calls(server, "eval")) == (1 - evals, evals)


def test_a_sync_call_does_not_wait_for_ever_on_the_loop_that_it_blocks(server):
    async def both(app):
        first = asyncio.create_task(app.acounts())
        while not calls(server, "function|load"):
            await asyncio.sleep(0)
        server.client.function_flush()
        return app.counts(), await first

    sync, other = asyncio.run(both(rtq.App(server.url)))
    assert sync == other


@pytest.fixture
def faulty_line(tmp_path, monkeypatch):
    """Where a copy of the Lua, which is in use, has a bug."""
    monkeypatch.setattr(scripts, "LUA", shutil.copytree(scripts.LUA, tmp_path / "lua"))
    monkeypatch.setattr(scripts, "library", scripts.library.__wrapped__)
    monkeypatch.setattr(scripts, "script", scripts.script.__wrapped__)
    file, opening = scripts.LUA / "transitions/retention.lua", "function retention.advance()"
    bug = ' if redis.call("INCR", tx.prefix .. "tries") <= 3 then return #tx.nothing end'
    lines = file.read_text().splitlines()
    file.write_text(file.read_text().replace(opening, opening + bug))
    return f"transitions/retention.lua:{lines.index(opening) + 1}:"


@pytest.mark.parametrize("rules", [(), ("-fcall",)])
def test_a_lua_error_that_repeats_is_named_once_by_file_and_line(
    server, faulty_line, caplog, rules
):
    store = RetryingStore(address.parse(documented_user(server, *rules)), "default", lease=30)
    asyncio.run(store.run(work.tidy))
    (message,) = caplog.messages
    assert (faulty_line in message, server.client.get("rtq:{default}:tries")) == (True, b"4")


def test_lua_requires_run_one_way():
    layers = ["entry_points", "entry_point.lua", "transitions", "scheduling", "storage"]

    def depth(path):
        return layers.index(path.relative_to(scripts.LUA).parts[0])

    requires = [
        (path, scripts._path(name))
        for path in scripts.LUA.rglob("*.lua")
        for name in scripts._REQUIRE.findall(path.read_text())
    ]
    assert len(requires) > 100
    assert [pair for pair in requires if depth(pair[1]) < max(depth(pair[0]), 1)] == []
