"""Order across the fleet, weights, and budgets per period."""

import pytest

import rtq
from rtq._attempts.writes import CorrectUsage
from rtq._store import pauses
from tests.support.rig import ids, waits


@pytest.fixture
def fleet(rig):
    """`w` serves the default queue and fills the limit `llm`; `v` serves `urgent`, and is idle."""
    rig.resource("llm", concurrency=4)
    rig.join("v", queues=["urgent"])
    rig.add_many(30, needs="llm", priority=-100)
    running = rig.claim()
    assert (len(running), rig.claim(worker="v")) == (4, [])
    return running


def urgent(rig, count=1, **options):
    return rig.add_many(count, **{"queue": "urgent", "needs": "llm", "priority": 100} | options)


def test_a_freed_slot_goes_to_the_best_task_whichever_worker_freed_it(rig, fleet):
    tasks = urgent(rig, 3)
    (wait,) = tasks[0].info().waiting_on
    assert (wait.kind, sorted(wait.tasks)) == ("concurrency", sorted(ids(fleet)))
    for claim in fleet:
        rig.complete(claim)
    assert rig.claim() == []
    late = rig.add(needs="llm", priority=-100).info().waiting_on
    assert [(wait.kind, wait.tasks) for wait in late] == [("turn", [tasks[0].id])]
    assert ids(rig.claim(worker="v")) == ids(tasks)
    assert len(rig.claim()) == 1


def test_so_it_does_between_handlers(rig):
    rig.resource("llm", concurrency=1)
    rig.join("w", handlers=["job"])
    rig.join("v", handlers=["other"])
    rig.add_many(5, needs="llm")
    running, best = rig.one(), rig.other.using(needs="llm", priority=1).enqueue()
    assert rig.claim(worker="v") == []
    rig.complete(running)
    assert (rig.claim(), ids(rig.claim(worker="v"))) == ([], [best.id])


@pytest.mark.parametrize("reason", ["paused", "no worker", "busy worker", "breaker", "budget"])
def test_a_task_that_cannot_start_for_another_reason_holds_nothing_back(rig, fleet, reason):
    rig.app.resource("other", budget="1/day")
    rig.join("v")
    if reason in ("budget", "busy worker"):
        rig.add(queue="urgent", needs="other")
        (claim,) = rig.claim(1, worker="v")
        rig.update(claim, "spend", "2" if reason == "budget" else "0")
        rig.exchange(int(reason == "budget"), worker="v")
    urgent(rig, needs=["llm", "other"], queue="nobody's" if reason == "no worker" else "urgent")
    if reason == "paused":
        rig.run(pauses.change("queue", "urgent", True))
    elif reason == "breaker":
        rig.app.breaker("other").open("1h")
    rig.complete(fleet[0])
    assert len(rig.claim()) == 1


def test_a_worker_that_does_not_come_holds_a_limit_for_a_second(rig, fleet):
    urgent(rig)
    rig.complete(fleet[0])
    assert rig.claim() == []
    assert 0 < rig.exchange(1).next_in <= 1
    rig.advance(1.01)
    assert len(rig.claim()) == 1


@pytest.mark.parametrize("first_to_free", ["llm", "repo"])
def test_a_task_that_needs_two_limits_is_not_overtaken_without_bound(rig, first_to_free):
    running = {}
    for name in ("llm", "repo"):
        rig.resource(name, concurrency=2)
        rig.add_many(20, needs=name, priority=-100)
        running[name] = rig.claim()
    both = rig.add(needs=["llm", "repo"], priority=100)
    for claim in running.pop(first_to_free):
        rig.complete(claim)
    assert len(rig.claim()) == 1  # Only its weight is kept for it.
    rig.complete(running.popitem()[1][0])
    assert ids(rig.claim()) == [both.id]


def test_a_reservation_goes_when_its_task_can_no_longer_start(rig):
    for name in ("a", "b"):
        rig.resource(name, concurrency=1)
    rig.add(needs="a")
    rig.one()
    rig.add(needs="b")
    holder_of_b = rig.one()
    both, only_b = rig.add(needs=["a", "b"]), rig.add(needs="b")
    rig.complete(holder_of_b)
    assert (rig.claim(), waits(only_b)) == ([], [("turn", "b")])
    both.cancel()
    assert ids(rig.claim()) == [only_b.id]


def test_weights_share_a_concurrency_in_order_and_make_no_lanes(rig):
    rig.resource("gpu", concurrency=8)
    tasks = [rig.add(needs={"gpu": weight}) for weight in (3, 4, 2, 1, 100, 1)]
    assert (tasks[0].info().weights, tasks[3].info().weights) == ({"gpu": 3}, {})
    batches = []
    while claims := rig.claim():
        batches.append([ids(tasks).index(id) for id in ids(claims)])
        for claim in claims:
            rig.complete(claim)
    assert batches == [[0, 1], [2, 3], [4], [5]]


@pytest.mark.parametrize("leaves_by", ["cancel", "losing its worker"])
def test_a_heavy_task_is_not_starved_by_light_ones_of_another_lane(rig, leaves_by):
    rig.resource("gpu", concurrency=3)
    rig.add_many(3, needs="gpu")
    running, heavy = rig.claim(), rig.other.using(needs={"gpu": 3}).enqueue()
    rig.add_many(9, needs="gpu")
    for claim in running[:2]:
        rig.complete(claim)
        assert rig.claim() == []
    if leaves_by == "cancel":
        heavy.cancel()
    else:
        rig.join(handlers=["job"])
        rig.advance(1.01)
    assert len(rig.claim()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("actual", [500, 1000, 2000])
@pytest.mark.parametrize("count", [10_000, 1_000_000])
def test_a_token_rate_holds_though_the_estimates_are_off(rig, actual, count):
    rig.resource("tokens", rate=f"{count}/h")
    scale, used = count // 10_000, 0
    rig.add_many(210, needs={"tokens": 1000 * scale})
    for _ in range(40):
        while claims := rig.claim():
            for claim in claims:
                rig.write(claim, CorrectUsage("tokens", actual * scale))
                rig.complete(claim)
            used += actual * scale * len(claims)
        rig.advance(3600 / 4 + 16)
    assert 9 * count <= used <= 10 * count


def test_used_is_a_total_and_a_repeat_changes_nothing(rig):
    rig.resource("tokens", rate="100/h")
    rig.add(needs="tokens")
    claim = rig.one()
    for number, amount in [(1, "60"), (2, "90"), (1, "60")]:
        rig.write(claim, CorrectUsage("tokens", int(amount)), number)
    rig.add_many(20, needs="tokens")
    assert len(rig.claim()) == 10


def test_a_weight_above_the_rate_runs_alone_and_is_paid_off(rig):
    rig.resource("tokens", rate="100/h")
    _, after = rig.add(needs={"tokens": 250}), rig.add(needs="tokens")
    rig.complete(rig.one())
    for _ in range(2):
        assert (rig.claim(), waits(after)) == ([], [("rate", "tokens")])
        rig.advance(3661)
    assert ids(rig.claim()) == [after.id]


def test_a_budget_per_period_makes_each_names_tasks_wait(rig):
    rig.resource("tenant:*", budget="50/day")
    for amount in ("30", "20", "0.01"):
        rig.add(needs="tenant:acme")
        claim = rig.one()
        assert rig.update(claim, "spend", amount)
        rig.complete(claim)
        rig.advance(3600)
    held, other = rig.add(needs="tenant:acme"), rig.add(needs="tenant:zeta")
    assert rig.drain() == [other.id]
    (wait,) = held.info().waiting_on
    assert (wait.kind, wait.subject) == ("budget", "tenant:acme")
    left = wait.until.timestamp() - rig.now() / 1000
    assert 21 * 3600 - 10 < left <= 21 * 3600 + 24 * 60
    rig.advance(left + 0.01)
    assert rig.drain() == [held.id]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": 50}, "50/day"),
        ({"budget": "-1/day"}, "50/day"),
        ({"rate": "0/min"}, "50/min"),
    ],
)
def test_a_bad_limit_is_refused(app, options, words):
    with pytest.raises(rtq.InvalidInput, match=words):
        app.resource("r", **options)


@pytest.mark.parametrize("weight", [0, 1.5, "many", True, 10**13])
def test_a_bad_weight_is_refused(app, weight):
    with pytest.raises(rtq.InvalidInput, match="the weight of tokens in needs"):
        app.command.using(needs={"tokens": weight})
