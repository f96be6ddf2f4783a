"""Cost follows the work, and not what else is stored. It is counted in commands and scripts."""

import pytest

import rtq
from rtq._attempts.reports import Report
from rtq._connections import address
from rtq._connections.link import Link
from rtq._store import attempt_context, fleet, pauses, ticks, work
from tests.support.meter import measure
from tests.support.rig import Rig, ids

WIDE = 5000


@pytest.fixture
def rigs(server):
    """Call it for a rig on a namespace of its own."""
    return lambda name: Rig(Link(address.parse(server.url), str(name)))


@pytest.fixture
def rig(real_rig):
    return real_rig


def commands_a_task(server, rig, batch):
    """Of a drain in which each round reports the last one's claims."""
    claims, count = [], 0
    with measure(server) as cost:
        while True:
            reply = rig.exchange(batch, ended=[(each, Report("completed", b"")) for each in claims])
            claims, count = reply.claims, count + len(reply.claims)
            if not claims and reply.next_in != 0:
                break
    assert count == rig.app.counts()["completed"] > 0
    return cost.commands / count


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 64])
def test_a_drain_with_many_busy_handlers(server, rigs, batch):
    def cost_with(count):
        rig = rigs(count)
        handlers = [rig.app.task(name=f"h{n}")(lambda: None) for n in range(count)]
        rig.join()
        rig.app.enqueue_many([handlers[n % count].prepare() for n in range(1000)])
        return commands_a_task(server, rig, batch)

    assert cost_with(500) <= 1.5 * cost_with(50)


@pytest.mark.slow
@pytest.mark.parametrize("busy", ["all", "one"])
def test_a_drain_with_many_queues(server, rigs, busy):
    def cost_with(count):
        rig, queues = rigs(count), [f"q{n}" for n in range(count)]
        rig.join(queues=queues)
        used = queues if busy == "all" else queues[-1:]
        rig.app.enqueue_many([rig.job.using(queue=q).prepare() for q in (used * 2000)[:2000]])
        return commands_a_task(server, rig, 10)

    assert cost_with(1000) <= 2 * cost_with(100)


@pytest.mark.slow
@pytest.mark.parametrize("held_by", ["nothing", "breakers"])
def test_reports_with_many_tenant_names(server, rig, cli, held_by):
    def costs_with(first, last):
        names = [f"tenant:{n}" for n in range(first, last)]
        for name in names if held_by == "breakers" else ():
            rig.app.breaker(name).open("1h")
        rig.app.enqueue_many([rig.job.using(needs=name).prepare() for name in names])
        costs = []
        for look in looks:
            with measure(server) as cost:
                look()
            costs.append(cost.commands)
        return costs

    rig.resource("tenant:*", concurrency=1)
    looks = [
        lambda: rig.run(fleet.snapshot()),  # As a scrape does.
        lambda: rig.run(fleet.flag_unserved(set())),  # As an idle monitor does.
        lambda: rig.run(work.tidy()),
        lambda: cli("status"),
        lambda: cli("workers"),
        lambda: cli("list", "--limit", 1),
    ]
    rig.tidy()
    few, many = costs_with(0, 300), costs_with(300, 3000)
    assert [a for a, b in zip(many, few, strict=True) if a > 1.1 * b] == []


@pytest.fixture
def woken(server, rig):
    """Forty idle workers. Call it for those that have been woken since the last call."""
    channels = {f"{rig.link.prefix}hints:worker:idle{n}": f"idle{n}" for n in range(40)}
    rig.run(work.leave("w"))
    for worker in channels.values():
        rig.join(worker)
        rig.exchange(1, worker)
    listener = server.client.connection_pool.make_connection()
    listener.send_command("SSUBSCRIBE", *channels)
    for _ in channels:
        listener.read_response()

    def woken():
        listener.send_command("PING")
        messages = iter(listener.read_response, [b"pong", b""])
        return [channels[channel.decode()] for _, channel, _ in messages]

    yield woken
    listener.disconnect()


@pytest.mark.parametrize("count", [1, 5, 40])
def test_as_many_workers_wake_as_there_are_tasks(rig, woken, count):
    rig.add_many(count)
    first = woken()
    assert len(set(first)) == len(first) == count
    assert all(rig.exchange(1, worker).claims for worker in first)
    assert len(woken()) <= count  # One that fills up passes the word on.


def test_a_task_that_no_idle_worker_can_run_wakes_none(rig, woken):
    rig.run(pauses.change("queue", "default", True))
    for options in ({}, {"queue": "unserved"}, {"approval": True}):
        rig.add(**options)
    assert woken() == []


def test_one_worker_keeps_the_time_for_a_delayed_task(rig, woken):
    rig.add(queue="unserved", delay=60)
    (keeper,) = woken()
    expected = [n for n in range(40) if rig.exchange(1, f"idle{n}").expected]
    assert [f"idle{n}" for n in expected] == [keeper]
    rig.advance(60)
    assert (rig.exchange(1, keeper).next_in, woken()) == (None, [])


@pytest.mark.slow
def test_an_enqueue_costs_a_fleet_of_idle_workers_few_scripts(server, fleet):
    for worker in [fleet.worker("--heartbeat-ttl", "1h", wait=False) for _ in range(6)]:
        worker.says(" is ready")
    rounds = []
    for _ in range(9):
        with measure(server) as cost:
            fleet.started(fleet.task("ahold"))
        rounds.append(cost.scripts)
    # Workers also look of their own accord, which the median leaves out.
    assert sorted(rounds)[4] <= 6


@pytest.mark.slow
def test_declaring_schedules_is_linear(server, rigs):
    def costs_with(count):
        rig = rigs(count)
        for n in range(count):
            rig.app.schedule(f"s{n}", rig.job.prepare(), cron="0 0 29 2 *")
        rig.join()
        with measure(server) as first:
            rig.run(ticks.declare([*rig.app._registry.schedules.values()], "app"))
            rig.fire()
        with measure(server) as later:
            rig.fire()
        return first.commands / count, later.scripts

    few, many = costs_with(50), costs_with(500)
    assert (many[0] <= few[0], many[1]) == (True, 1)


def add_join(rig, width):
    parents = rig.add_many(width)
    return rig.add(after=parents), parents


def test_the_children_of_a_wide_join_do_not_read_its_parents(server, rigs):
    def bytes_read_with(width):
        rig = rigs(width)
        child = rig.add(after=add_join(rig, width)[0])
        rig.tidy()
        server.client.config_resetstat()
        (context,) = rig.run(attempt_context.read([child.id]))
        assert len(context["parents"]) == 1
        return server.client.info("stats")["total_net_output_bytes"]

    assert bytes_read_with(WIDE) <= 1.1 * bytes_read_with(WIDE // 10)


def test_a_wide_join_is_read_in_pages(server, rig):
    join, parents = add_join(rig, WIDE)
    rig.tidy()
    with measure(server) as cost:
        assert join.info().parents == ids(parents)
    assert (cost.scripts, cost.commands < 50) == (4, True)


def begin_a_fan_out(rig, width=WIDE):
    rig.add(max_followups=width, priority=1)
    parts = [rig.job.using(queue="parts").prepare() for _ in range(width)]
    rig.complete(rig.one(), then=parts)
    return parts


def test_a_wide_fan_out_holds_up_no_call_about_another_task(server, rig):
    other, unknown = rig.add(delay="1h"), rig.app.get("unknown")
    child = rig.add(after=other)
    begin_a_fan_out(rig)
    with measure(server) as cost:
        assert other.cancel()
        assert child.info().state == "failed"
        other.retry()
        for call in (unknown.info, unknown.cancel, lambda: unknown.result(0.1)):
            with pytest.raises(rtq.TaskNotFound):
                call()
        with pytest.raises(rtq.TaskNotFound):
            rig.add(after=unknown)
    assert cost.scripts <= 20
    assert rig.app.counts()["ready"] < WIDE / 10


def test_a_constant_backlog_does_not_starve_retention(rig):
    old = rig.add_many(100)
    rig.drain()
    rig.advance(25 * 3600)
    for _ in range(12):  # There is always a fan-out under way.
        begin_a_fan_out(rig, 500)
        for _ in range(4):
            assert rig.run(work.tidy())
    assert [info.id for info in rig.app.list(state="completed") if info.id in ids(old)] == []
